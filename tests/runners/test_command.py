import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from etdrift.case import Target
from etdrift.errors import ProgramError, ProgramTimeoutError
from etdrift.runners.command.runner import CommandRunner
from etdrift.support.digests import file_digest
from tests.runners import builds
from tests.runners.stand_in import bench
from tests.worker.arm_programs import mixed_inputs

pytestmark = pytest.mark.usefixtures("stand_ins")

# Says nothing of its success, as a script around adb would not.
RECORD = """
import json, os, sys
json.dump([os.getcwd(), sorted(os.listdir()), sys.argv[2:]], open(sys.argv[1], "w"))
open("out-0.bin", "wb").write(open("i0.bin", "rb").read())
open("out-2.bin", "wb").write(bytes(6))
"""


def target(*arguments: object, time_limit: int = 60) -> Target:
    return Target(
        "board",
        "portable",
        options={"command": {"arguments": list(map(str, arguments)), "time_limit": time_limit}},
    )


def test_a_board_computes_the_outputs(tmp_path: Path) -> None:
    board = target("board", bench.write_elf(tmp_path / "elf"), "{arguments}")
    x, _, y = mixed_inputs()

    doubled, _, positive = CommandRunner(builds.mixed(tmp_path), board, tmp_path).call(
        "forward", mixed_inputs()
    )

    assert torch.equal(doubled, 2 * x) and torch.equal(positive, y > 0)


def test_placeholders_are_filled_and_no_shell_reads_the_rest(tmp_path: Path) -> None:
    literal = ["$(touch made); *", "${folder}", '{"json": {x}}']
    written = ["--in={folder}", "{program}", "{data}", "{output}", "{method}", "{inputs}", "{command_line}"]
    recorder = target(sys.executable, "-c", RECORD, tmp_path / "seen", *written, *literal)
    build = replace(builds.with_method(builds.mixed(tmp_path), "decode"), data_path=tmp_path / "model.pte")
    CommandRunner.prepare(recorder)

    CommandRunner(build, recorder, tmp_path).call("decode", mixed_inputs())

    folder, files, arguments = json.loads((tmp_path / "seen").read_text())
    assert files == ["i0.bin", "i1.bin", "i2.bin", "program.ptd", "program.pte"]
    assert [argument.replace(folder, "F") for argument in arguments] == [
        *["--in=F", "F/program.pte", "F/program.ptd", "F/out", "decode", "F/i0.bin", "F/i1.bin", "F/i2.bin"],
        "-m program.pte -o out -i i0.bin -i i1.bin -i i2.bin",
        *literal,
    ]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["true"], "missing_output"),
        (["false"], "exit_status"),
        (["cat"], "missing_output"),  # it must not wait for input
        (["echo", "E [executorch:method.cpp:1 f()] Missing operator: [0] aten::add.out"], "missing_kernel"),
        (["no-such-board"], "not_started"),
    ],
)
def test_failures(tmp_path: Path, arguments: list[str], code: str) -> None:
    with pytest.raises(ProgramError) as raised:
        CommandRunner(builds.mixed(tmp_path), target(*arguments), tmp_path).call("forward", mixed_inputs())
    assert raised.value.code == code


def test_the_time_limit(tmp_path: Path) -> None:
    sleeper = CommandRunner(builds.mixed(tmp_path), target("sleep", 60, time_limit=1), tmp_path)
    with pytest.raises(ProgramTimeoutError, match="within 1 s"):
        sleeper.call("forward", mixed_inputs())


def test_a_command_must_be_told_of_another_method_and_of_external_data(tmp_path: Path) -> None:
    build = builds.with_method(builds.mixed(tmp_path), "decode")
    with pytest.raises(ProgramError, match=r"with \{method\}"):
        CommandRunner(build, target("true"), tmp_path).call("decode", mixed_inputs())
    with pytest.raises(ProgramError, match=r"with \{data\}"):
        CommandRunner(replace(build, data_path=build.path), target("true"), tmp_path).call("forward", [])


def test_the_files_of_a_command_are_its_causes(tmp_path: Path, stand_ins: Path) -> None:
    elf = bench.write_elf(tmp_path / "runner.elf")
    assert CommandRunner.prepare(target("board", elf, tmp_path, "/on/the/board", "{arguments}")) == {
        "command board": file_digest(stand_ins / "board"),
        "command runner.elf": file_digest(elf),
    }


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["no-such-board"], "neither on PATH nor an executable file"),
        (["board", "{input}"], r"did you mean \{inputs\}"),
        (["board", "--in={inputs}"], "let it stand alone"),
    ],
)
def test_a_wrong_command_is_refused_before_any_build(arguments: list[str], said: str) -> None:
    with pytest.raises(ProgramError, match=said):
        CommandRunner.prepare(target(*arguments))
