"""Suites with plug-ins. The schema is built when it is imported, so one fresh process loads them all."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import ROOT

SPECS = """
from pathlib import Path
from pydantic import Field, SecretStr
from etdrift.plugin.spec import BackendSpec, Feature, Options, RunnerSpec

class Level(Options):
    level: int = 1

class Board(Options):
    serial: str

class File(Options):
    config: Path | None = None

class Undefined(Options):
    level: "Missing" = 1

class Aliased(Options):
    level: int = Field(1, alias="opt-level")

class Secret(Options):
    password: SecretStr | None = None

FILE, UNDEFINED, ALIASED, SECRET = (
    BackendSpec(name=each.__name__.lower(), implementation="acme.lowering", options=each)
    for each in (File, Undefined, Aliased, Secret)
)
LONE = BackendSpec(name="lone", implementation="acme.lowering", features=Feature.QUANTIZER)
NPU = BackendSpec(name="npu", implementation="acme.lowering", options=Level, runner="npu-sim")
SIM = RunnerSpec(name="npu-sim", implementation="acme.sim:Sim", options=Level, backends=["npu"])
BOARD = RunnerSpec(name="board", implementation="acme.board:Board", options=Board)
HALF = BackendSpec(name="half", implementation="acme.lowering", options=Level)
PLAIN = BackendSpec(name="plain", implementation="acme.lowering", options=dict)
"""
ENTRY_POINTS = {
    "acme": """
        [etdrift.backends]
        npu = acme.spec:NPU
        file = acme.spec:FILE
        undefined = acme.spec:UNDEFINED
        aliased = acme.spec:ALIASED
        secret = acme.spec:SECRET
        lone = acme.spec:LONE
        half = acme.spec:HALF
        plain = acme.spec:PLAIN
        misnamed = acme.spec:NPU
        no-spec = acme.spec:Level
        exits = acme.exits:SPEC
        xnnpack = acme.spec:NPU
        twice = acme.spec:NPU
        [etdrift.runners]
        npu-sim = acme.spec:SIM
        board = acme.spec:BOARD
        lost = no_such_package.spec:SPEC
    """,
    "other": "[etdrift.backends]\ntwice = acme.spec:NPU",
}
LOAD = """
import json, pathlib, sys
from etdrift.errors import UserError
from etdrift.registry.plugins import plugin_causes, require_usable
from etdrift.registry.runners import runner_of
from etdrift.suite.loading import load_suite

def outcome(targets):
    pathlib.Path("suite.yaml").write_text(f"models: [zoo:ffn]\\ntargets: [{targets}]")
    try:
        case = load_suite("suite.yaml").cases()[-1]
    except UserError as error:
        return f"the suite is refused: {error}"
    try:
        require_usable(case)
    except UserError as error:
        return f"the case fails: {error}"
    return f"{runner_of(case.target).name} with {case.target.options} from {plugin_causes(case).get('acme')}"

print(json.dumps({targets: outcome(targets) for targets in sys.argv[1:]}))
"""
NPU = "{name: t, backend: npu"
OUTCOMES = {
    "xnnpack-fp32": "host with {} from None",
    NPU + "}": "npu-sim with {'npu': {'level': 1}, 'npu-sim': {'level': 1}} from 2.0",
    NPU + ", npu: {level: 3}}, {name: u, extends: t, npu-sim: {level: 4}}": (
        "npu-sim with {'npu': {'level': 3}, 'npu-sim': {'level': 4}}"
    ),
    NPU + ", npu-sim: {level: 4}}, {name: u, extends: t, runner: board, board: {serial: a}}": (
        "board with {'npu': {'level': 1}, 'board': {'serial': 'a'}}"
    ),
    "{name: portable, runner: board, board: {serial: a}}": "board with {'board': {'serial': 'a'}} from 2.0",
    NPU + ", npu: {levl: 3}}": "suite.yaml:2: levl: unknown key; did you mean 'level'?",
    NPU + ", npu: {level: high}}": "suite.yaml:2: level: must be a valid integer",
    NPU + ", quantization: {}}": "quantization: is for cortex-m or",
    NPU + ", runner: host}": "npu has no runner 'host'",
    "{name: portable, npu: {level: 3}}": "npu: is for npu, and the backend of portable is portable",
    "{name: portable, runner: npu-sim}": "portable has no runner 'npu-sim'",
    "{name: portable, runner: board}": "board needs the key `board`, with `serial`",
    "{name: portable, board: {serial: a}}": "is for the runner board; add `runner: board`",
    "{name: t, backend: gone}": "the suite is refused",
    "{name: t, backend: exits, exits: {any: key}}": (
        "the case fails: the backend exits of acme 2.0 could not be loaded (SystemExit: no licence)"
    ),
    "{name: t, backend: exits, exits: {any: key}}, portable": "host with {}",
    "{name: portable, runner: lost, lost: {any: key}}": (
        "the case fails: the runner lost of acme 2.0 could not be loaded (ModuleNotFoundError"
    ),
    "{name: t, backend: misnamed}": "its spec is called 'npu'",
    "{name: t, backend: no-spec}": "acme.spec:Level must be a BackendSpec",
    "{name: t, backend: half}": "the case fails: the backend half of acme wants the suite key `half`",
    "{name: t, backend: plain}": "no subclass of etdrift.plugin.spec.Options",
    "{name: t, backend: file, file: {config: /a.ini}}": "host with {'file': {'config': '/a.ini'}}",
    "{name: t, backend: undefined}": "undefined of acme has `options` with a type that is not defined",
    "{name: t, backend: aliased}": "gives its option `level` an alias or a secret type",
    "{name: t, backend: secret}": "gives its option `password` an alias or a secret type",
    "{name: t, backend: lone}": "its `features` must be a list",
    "{name: t, backend: twice}": "offer a backend called twice",
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    files = {"acme/__init__.py": "", "acme/spec.py": SPECS, "acme/exits.py": "raise SystemExit('no licence')"}
    for name, entry_points in ENTRY_POINTS.items():
        files[f"{name}-2.0.dist-info/METADATA"] = f"Name: {name}\nVersion: 2.0\n"
        files[f"{name}-2.0.dist-info/entry_points.txt"] = entry_points
    for name, text in files.items():
        (site / name).parent.mkdir(exist_ok=True)
        (site / name).write_text(text)
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join([str(site), str(ROOT)])}
    return json.loads(
        subprocess.check_output([sys.executable, "-c", LOAD, *OUTCOMES], cwd=site, env=variables, text=True)
    )


@pytest.mark.parametrize("targets", OUTCOMES)
def test_a_target_that_names_a_plug_in(outcomes, targets):
    assert OUTCOMES[targets] in outcomes[targets]


def test_no_built_in_spec_imports_torch():
    code = "import sys; from etdrift.registry.plugins import all_specs; [*all_specs()]; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "etdrift.backends.ethos_u.spec" in imported
    assert not {"torch", "executorch"} & set(imported)
