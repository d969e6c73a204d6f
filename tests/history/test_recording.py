import errno
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from etdrift.case import Expected
from etdrift.errors import MachineError, UserError
from etdrift.findings import Finding, Kind
from etdrift.history.acceptance import Selection, accept
from etdrift.history.analysis.baselines import Predecessor
from etdrift.history.queries.case_details import changes_between, find_case
from etdrift.history.queries.summary import FailOn, read_run
from etdrift.history.queries.trends import read_trend
from etdrift.history.recording import begin_run, resume_run
from etdrift.history.storage import batches
from etdrift.history.storage.redaction import redact
from etdrift.history.storage.store import Store
from etdrift.support.git import read_checkout
from etdrift.vocabulary import Stage
from tests.history.nights import (
    MISMATCH,
    NO_NETWORK,
    case,
    copy_of_format_1,
    night,
    query,
    record_run,
    request,
    result,
    unloaded,
)

ROOT = Path(__file__).parents[2]


def test_an_interrupted_run_resumes_once(store: Store) -> None:
    with begin_run(store, request(store, [case("a"), case("b")])) as run:
        run.record(case("a"), result())
    assert read_run(store).exit_status() == 3
    with resume_run(store, "nightly") as run:
        assert run.remaining == [case("b")]
        run.record(case("b"), result())
    assert read_run(store).exit_status() == 0
    with pytest.raises(UserError, match="no interrupted run"), resume_run(store, "nightly"):
        pass


def test_two_runs_at_once_and_an_interrupt(store: Store, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(batches, "BATCH_CASES", 1)
    with (
        pytest.raises(KeyboardInterrupt),
        begin_run(store, request(store, [case(), case("b"), case("c")])) as run,
    ):
        run.record(case(), result())
        night(store, result(), case("other"))
        run.record(case("b"), result())
        assert read_run(store, run.run_id).run.status == "running"
        raise KeyboardInterrupt
    assert query(store, "SELECT model, r.status FROM cases JOIN runs r USING (run_id) ORDER BY case_id") == [
        ("ffn", "interrupted"),
        ("other", "finished"),
        ("b", "interrupted"),
    ]


SHELL = """
import sys, duckdb
shell = duckdb.connect(sys.argv[1])  # for writing, as the shell opens it
for _ in range(2):
    print(*shell.execute("SELECT count(*) FROM cases").fetchone(), flush=True)
    input()
"""
ANOTHER_RUN = """
import sys
from tests.history.nights import *

store = Store.create(Path(sys.argv[1]))
with begin_run(store, request(store, [case("other")])) as run:
    print("begun", flush=True)
    input()
    run.record(case("other"), result())
"""


def test_two_processes_record_while_a_shell_holds_the_database(store: Store) -> None:
    def start(script: str, path: Path) -> subprocess.Popen[str]:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen([sys.executable, "-c", script, path], cwd=ROOT, text=True, **pipes)

    query(store, "SELECT 1")
    with start(SHELL, store.database) as shell:
        assert shell.stdout.readline() == "0\n"
        with start(ANOTHER_RUN, store.path) as other, begin_run(store, request(store, [case()])) as run:
            assert other.stdout.readline() == "begun\n"
            print(file=other.stdin, flush=True)
            run.record(case(), result())
        assert other.returncode == 0
        assert query(store, "SELECT status FROM runs") == [("finished",)] * 2
        assert shell.communicate("\n\n")[0] == "2\n"


def test_a_read_only_store_is_one_message_and_still_answers(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, caplog: pytest.LogCaptureFixture
) -> None:
    """Permissions would not stop root, so the refusal is made where every write begins."""

    def refuse(*_: object, **__: object) -> None:
        raise OSError(errno.EROFS, "refused")

    store = copy_of_format_1(tmp_path)
    monkeypatch.setattr(Path, "mkdir", refuse)
    with pytest.raises(MachineError, match="Read-only file system") as raised:
        night(store, result())
    assert raised.value.exit_status == 3 and not caplog.text
    assert query(store, "SELECT count(*) FROM cases") == [(6,)]


def test_exit_statuses(store: Store) -> None:
    skipped = replace(unloaded(), skip_reason="no FVP")
    new = record_run(store, [(case(), result(MISMATCH)), (case("s"), skipped)])
    with begin_run(store, request(store, [case()])) as run:
        assert (run.known_failures(case()), run.last_seconds(case())) == ({MISMATCH.key}, 1.5)
    known = record_run(
        store, [(case(), result(MISMATCH)), (case("s"), skipped), (case("m"), unloaded(NO_NETWORK))]
    )
    steady = replace(known, cases=known.cases[:2], run=new.run)
    assert [new.exit_status({FailOn.NEW}), steady.exit_status(), steady.exit_status({FailOn.NEW})] == [
        1,
        1,
        0,
    ]
    assert steady.exit_status({FailOn.NEW, FailOn.SKIPPED}) == 1
    assert [known.exit_status(), known.exit_status({FailOn.NEW})] == [1, 3]
    assert replace(new, cases=new.cases[1:], run=replace(new.run, planned_cases=1)).exit_status() == 3


def test_accept_moves_the_baseline(store: Store) -> None:
    night(store, result())
    fallen = night(store, result(db=30))
    with pytest.raises(UserError, match="did you mean 'ffn'"):
        accept(store, None, Selection(models=["fnn"]), "why")
    accept(store, None, Selection(models=["f*"]), "a smaller quantizer")
    assert query(store, "SELECT count(*) FROM open_failures") == [(0,)]
    after = night(store, result(db=30))
    assert (after.findings, after.fixes, after.row.baseline_run_id) == ((), (), fallen.owner.run_id)
    assert night(store, result(db=26)).failures[0].triage == "new"
    assert query(store, "SELECT reason, status FROM acceptances JOIN cases USING (run_id)") == [
        ("a smaller quantizer", "fail")
    ]


def test_against_compares_new_weights_and_writes_nothing_there(store: Store, tmp_path: Path) -> None:
    night(store, result(MISMATCH))
    copy = shutil.copytree(store.path, tmp_path / "downloaded")
    before = {path: path.stat().st_mtime_ns for path in copy.rglob("*")}
    gated = night(
        Store.create(tmp_path / "pr"),
        result(MISMATCH, db=30, weights="b"),
        replace(case(), suite="gate"),
        against=copy,
    )
    assert [(each.kind, each.triage) for each in gated.failures] == [("mismatch", "known"), ("drift", "new")]
    assert "weights" in str(gated.failures[1].cause)
    assert {path: path.stat().st_mtime_ns for path in copy.rglob("*")} == before


def test_a_release_is_compared_with_its_predecessor(store: Store) -> None:
    old = night(store, result(MISMATCH, release="1.2.0"), case(toolchain="1.2.0"))
    predecessors = {"1.3.1": Predecessor(old.owner.run_id, "1.2.0")}
    new = night(store, result(db=39, release="1.3.1"), case(toolchain="1.3.1"), predecessors=predecessors)
    assert (new.row.previous_run_id, new.fixes[0].fixed_by) == (old.owner.run_id, "executorch 1.2.0 -> 1.3.1")
    assert str(changes_between(store, old, new)).endswith("1.3.1; the build first differs at quantize")


def test_a_backfill_leaves_a_toolchain_its_own_past(store: Store) -> None:
    own = night(store, result(db=30))
    old = night(store, result(release="1.2.0"), case(toolchain="1.2.0"))
    assert night(
        store, result(db=30), predecessors={"current": Predecessor(old.owner.run_id, "1.2.0")}
    ).failures
    assert query(store, "FROM open_failures") == []
    after = night(store, result(db=30))
    assert (after.findings, after.row.baseline_run_id) == ((), own.owner.run_id)
    assert [point.run_id for point in read_trend(store, "ffn", "xnnpack-int8").points] == [
        own.owner.run_id,
        after.owner.run_id,
    ]


def everything_in(store: Store) -> str:
    return "".join(
        str(pq.ParquetFile(path).read().to_pylist() if path.suffix == ".parquet" else path.read_bytes())
        for path in filter(Path.is_file, store.path.rglob("*"))
    )


def test_no_secret_is_stored_and_no_name_steers_a_path(store: Store, monkeypatch: pytest.MonkeyPatch) -> None:
    secret = "made-up-value-123"
    monkeypatch.setenv("HUB_TOKEN", secret)
    odd = case("../../x'; $ids {0} --")
    odd = replace(odd, model=replace(odd.model, options={"token": secret, "limit": float("inf")}))
    odd = replace(odd, expected=tuple(Expected(kind, f"see {secret}") for kind in (Kind.ERROR, Kind.CRASH)))
    leaky = result(Finding(Kind.ERROR, Stage.RUN, f"401 for {secret} \udcff"))
    night(store, replace(leaky, artifacts={"log.txt": secret.encode(), "../t.npz": b"t"}), odd)
    assert all(path.is_relative_to(store.path) for path in filter(Path.is_file, store.path.parent.rglob("*")))
    assert secret not in everything_in(store)
    found = find_case(store, odd.model.name, "xnnpack-int8")
    assert found.case == odd
    assert found.artifacts["log.txt"].read_text() == "[redacted $HUB_TOKEN]"


def test_a_secret_in_a_models_options_is_not_stored(store: Store) -> None:
    secrets = {"password": "made-up-word", "login": [{"Api-Key": "made-up-key"}], "token": "made-up-token"}
    ordinary = {"pad_token": "<|endoftext|>", "key": "encoder.weight", "max_tokens": 32}
    plain = case("private")
    private = replace(plain, model=replace(plain.model, options=secrets | ordinary))
    leaky = result(Finding(Kind.ERROR, Stage.LOAD, "401 for made-up-word"))
    night(store, replace(leaky, artifacts={"log.txt": repr(secrets).encode()}), private)
    assert "made-up" not in everything_in(store)
    options = find_case(store, "private", "xnnpack-int8").case.model.options
    assert options.items() >= ordinary.items() and options["password"] == "[redacted]"


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("https://me:hunter2@host.test/x", "https://[redacted]@host.test/x"),
        ("https://me:hun@ter2@host.test/x", "https://[redacted]@host.test/x"),
        ("git+ssh://git@host.test/models.git", None),
        ("Authorization: Bearer abc.def-12345", "Authorization: Bearer [redacted]"),
        ("got hf_" + "a" * 30, "got [redacted]"),
        ("/f?X-Amz-Signature=abc&page=2", "/f?X-Amz-Signature=[redacted]&page=2"),
        ("hf_hub_download gave a token at https://host.test/a@b", None),
    ],
)
def test_secret_shapes(text: str, redacted: str | None) -> None:
    assert redact(text) == (redacted or text)


def test_the_branch_of_a_detached_checkout_comes_from_ci(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    git = ["git", "-C", str(tmp_path), "-c", "user.name=t", "-c", "user.email=t@t.test"]
    (tmp_path / "suite.yaml").write_text("a")
    for arguments in (["init", "-b", "trunk"], ["add", "."], ["commit", "-m", "m"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    clean = read_checkout(tmp_path)
    subprocess.run([*git, "switch", "--detach"], check=True, capture_output=True)
    (tmp_path / "suite.yaml").write_text("b")
    monkeypatch.setenv("GITHUB_HEAD_REF", "feature")
    edited = read_checkout(tmp_path)
    assert (clean.branch, clean.changes_digest) == ("trunk", None)
    assert (edited.branch, edited.commit, bool(edited.changes_digest)) == ("feature", clean.commit, True)
