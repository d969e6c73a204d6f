import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from etdrift.cli.main import create_app
from etdrift.errors import UserError
from tests.worker.inspection.recordings import MODELS, record


@pytest.mark.journeys  # the command starts a fork server of its own
def test_a_wrong_tensor_gives_rows_and_status_1(tmp_path: Path) -> None:
    recording = record(tmp_path, *MODELS["sum_and_product"]())
    total = (recording.inputs[0] + recording.inputs[1]).numpy()
    data = recording.debug_buffer.read_bytes()
    recording.debug_buffer.write_bytes(data.replace(total.tobytes(), (2 * total).tobytes()))
    files = [f"--etrecord={recording.etrecord}", f"--etdump={recording.etdump}"]
    done = CliRunner().invoke(
        create_app(), ["inspect", *files, f"--debug-buffer={recording.debug_buffer}", "--format=json"]
    )
    rows = json.loads(done.stdout)
    assert done.exit_code == 1
    assert [(row["run_id"], row["op"], row["status"]) for row in rows] == [
        (None, "add", "fail"),
        (None, "mul", "pass"),
    ]
    assert rows[1]["sqnr_db"] == "Infinity"
    assert "The first to fail is layer add" in done.stderr


def test_a_missing_file_is_named() -> None:
    with pytest.raises(UserError, match=r"no readable file at nowhere\.bin"):
        CliRunner().invoke(
            create_app(), ["inspect", "--etrecord=nowhere.bin", "--etdump=x"], catch_exceptions=False
        )
