"""A reproducer holds the backend's own source, and so builds the very program that the case did."""

import importlib
import inspect
import os
import runpy
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from etdrift.case import Target
from etdrift.errors import EtdriftError, PluginError, UserError
from etdrift.findings import Finding, Kind
from etdrift.history.queries.case_details import find_case
from etdrift.history.storage.store import Store
from etdrift.registry.backends import BACKENDS, BackendSpec, backend_of
from etdrift.registry.discovery import Plugin
from etdrift.registry.runners import RUNNERS, RunnerSpec, script_runner
from etdrift.repro.drafts import SCRIPT, Draft, Scope
from etdrift.repro.plan import Plan
from etdrift.repro.script import write_script
from etdrift.repro.search import reproduce
from etdrift.repro.worker.listing import Piece, write_listing
from etdrift.repro.worker.session import ReproSession
from etdrift.suite.fields import Section
from etdrift.suite.loading import load_suite
from etdrift.support.digests import file_digest
from etdrift.vocabulary import Stage
from etdrift.worker import compat
from tests.history.nights import MISMATCH, case, night, result
from tests.support import write_suite

MODELS = Path(__file__).with_name("small_models.py")


def stored(folder, finding, planned=None):
    store, planned = Store.create(folder / "store"), planned or case()
    night(store, result(finding), planned)
    return find_case(store, planned.model.name, planned.target.name)


@pytest.fixture(scope="module")
def builds_again(tmp_path_factory):
    """The plan of a script whose `once()` gives its program's digest."""
    finding = Finding(Kind.NONDETERMINISTIC_BUILD, Stage.LOWER, "two builds differ")
    return Plan(stored(tmp_path_factory.mktemp("plan"), finding).summary.failures[0])


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("total", {"extends": "portable", "initialize_buffers": True, "passes": f"{MODELS}:squares"}),
        pytest.param(
            "two_layers",
            {"extends": "xnnpack-int8", "partitioner": {"config_precisions": "static_quant"}},
            marks=pytest.mark.thorough,
        ),
        pytest.param(
            "two_layers",
            {"extends": "xnnpack-8da8w", "quantization": {"skip": "1"}},
            marks=pytest.mark.thorough,
        ),
        pytest.param(
            "two_layers",
            {"extends": "tosa-int-a16w8", "quantization": {"skip": "1"}},
            marks=pytest.mark.thorough,
        ),
        ("two_layers", {"extends": "ethos-u55-128", "vela_flags": "--optimise=Size"}),
        pytest.param("two_layers", {"extends": "vgf-fp"}, marks=pytest.mark.thorough),
        pytest.param("two_layers", {"extends": "cortex-m55"}, marks=pytest.mark.thorough),
    ],
    ids=lambda value: value["extends"] if isinstance(value, dict) else "",
)
def test_a_script_builds_the_cases_program_with_its_backends_source(
    source, target, builds_again, tmp_path, monkeypatch
):
    for undone in (monkeypatch.chdir, monkeypatch.syspath_prepend):  # a session changes both
        undone(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", tempfile.tempdir)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)  # for model-converter
    compat.register_kernels()
    suite = write_suite(
        tmp_path, models=[{"source": f"{MODELS}:{source}"}], targets=[{"name": "t", **target}]
    )
    [planned] = load_suite(str(suite)).cases()
    session = ReproSession(planned, tmp_path, 1)
    for step in (session.load, session.export, session.quantize, session.lower):
        step()
    [draft] = session.draft_source(Stage.LOWER, False)

    write_script(planned, builds_again, draft, script_runner(planned.target, delegated=True))

    monkeypatch.syspath_prepend(draft.folder)
    assert runpy.run_path(str(draft.folder / SCRIPT))["once"]() == file_digest(session.build.path)
    script = (draft.folder / SCRIPT).read_text()
    lowering = importlib.import_module(backend_of(planned.target).implementation)
    assert inspect.getsource(lowering.to_edge) in script and "etdrift" not in script
    if planned.target.quantization and not planned.target.has_grouped_weights:
        assert inspect.getsource(lowering.quantizer) in script
    else:
        assert "def quantizer" not in script


class VendorOptions(Section):
    api_key: str = ""
    table: str = ""


@pytest.fixture
def vendor(tmp_path, monkeypatch):
    """A case on a plug-in's backend, which has a runner of its own."""
    plugin = Plugin("vendor-npu", "2.1", "vendor", str(tmp_path))
    backend = BackendSpec(
        name="npu",
        implementation="vendor.lowering",
        runner="board",
        options=VendorOptions,
        paths=("npu.table",),
        plugin=plugin,
    )
    runner = RunnerSpec(name="board", implementation="vendor.runner:Board", backends=["npu"], plugin=plugin)
    monkeypatch.setattr(BACKENDS, "specs", {**BACKENDS.specs, "npu": backend})
    monkeypatch.setattr(RUNNERS, "specs", {**RUNNERS.specs, "board": runner})
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "vendor").mkdir()
    (tmp_path / "vendor/__init__.py").touch()
    (tmp_path / "mine.csv").write_text("1,2")
    options = {"npu": {"api_key": "k-9f8e7d6c5b", "table": str(tmp_path / "mine.csv")}, "board": {"port": 77}}
    yield replace(case(), target=Target("npu", "npu", options=options))
    sys.modules.pop("vendor", None)


@pytest.mark.parametrize(
    ("lowering", "shown", "needs"),
    [
        ("import sdk\ndef to_edge(*_): sdk.go()", "def to_edge(*_): sdk.go()", ("sdk",)),
        ("from .parts import P\ndef to_edge(*_): P()", "from vendor.parts import P", ("vendor-npu==2.1",)),
        (
            "def lower(): ...\ndef to_edge(*_): lower()",
            "from vendor.lowering import to_edge",
            ("vendor-npu==2.1",),
        ),
    ],
)
def test_a_plugins_script_has_its_keys_and_files_and_no_secret(
    vendor, lowering, shown, needs, builds_again, tmp_path
):
    (tmp_path / "vendor/lowering.py").write_text(lowering)
    (folder := tmp_path / "bug").mkdir()

    draft = write_script(vendor, builds_again, Draft(folder, Scope.GRAPH, "forward", "Model = None"), None)

    script = (folder / SCRIPT).read_text()
    assert shown in script and draft.needs == needs
    assert "'npu': {'api_key': '[redacted]', 'table': str(HERE / 'table.csv')}," in script
    assert (folder / "table.csv").read_text() == "1,2" and "'port'" not in script


def test_a_failure_that_needs_a_plugins_runner_is_refused(vendor, tmp_path):
    with pytest.raises(UserError, match="the runner board works only inside etdrift"):
        reproduce(stored(tmp_path, MISMATCH, vendor), tmp_path / "bug")


def test_a_case_whose_plugin_is_gone_is_refused(tmp_path):
    gone = replace(case(), target=Target("npu", "npu"))

    with pytest.raises(PluginError, match="no installed package offers the backend npu"):
        reproduce(stored(tmp_path, MISMATCH, gone), tmp_path / "bug")


def test_a_graph_that_cannot_be_written_raises_an_error_that_unpickles_without_torch():
    graph = torch.fx.symbolic_trace(lambda x: x)
    graph.graph.call_function(os.getcwd)

    with pytest.raises(EtdriftError, match="the graph calls") as raised:
        write_listing(Piece(graph.graph, {}, [], graph))

    assert type(raised.value).__module__ == "etdrift.errors"
