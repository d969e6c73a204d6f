"""A fork server's shortcuts must leave every program byte for byte what a plain process builds."""

import importlib.util
import os
import pickle
import subprocess
from collections import OrderedDict, namedtuple
from pathlib import Path

import psutil
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.fx.immutable_collections import immutable_dict, immutable_list
from torch.utils import _pytree as pytree

from etdrift.backends.xnnpack.shortcuts import may_hold_pattern
from etdrift.pipeline.job import Job, run_job
from etdrift.pipeline.sharing import plan_shares
from etdrift.pipeline.workers import lasting_workers
from etdrift.pool.pool import HASH_SEEDS
from etdrift.protocol import Service
from etdrift.registry.backends import BACKENDS
from etdrift.suite.loading import load_suite
from etdrift.support.digests import file_digest
from etdrift.worker.process import shortcuts
from etdrift.worker.process.shortcuts import patches
from tests.support import CASES, model, write_suite

BUILDS = {
    "corners.py:in_place_residual": [
        "xnnpack-int8",
        "xnnpack-fp32",
        "ethos-u55-128",
        "ethos-u55-32",
        "portable",
    ],
    "corners.py:minimum_mask": ["xnnpack-int8", "tosa-fp"],
    "corners.py:repeated_value": ["ethos-u55-256", "ethos-u55-64"],
    "corners.py:late_operator": ["xnnpack-fp32"],
    "corners.py:unfolded_norm": ["xnnpack-int8", "ethos-u55-128"],
}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    suite = write_suite(
        tmp_path_factory.mktemp("shortcuts"),
        models=[model(source, *targets) for source, targets in BUILDS.items()],
        targets=["portable"],
        checks=["outputs"],
    )
    return load_suite(str(suite)).cases()


@pytest.fixture(scope="module")
def workers():
    return lasting_workers()


@pytest.mark.journeys
def test_programs_are_those_of_a_plain_process(cases, workers, tmp_path):
    builds = [f"{case.model.name}:{case.target.name}" for case in cases]
    python = workers.toolchain(cases[0].toolchain).python
    path = f"{python.parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PYTHONHASHSEED": str(HASH_SEEDS[0]), "OMP_NUM_THREADS": "1", "PATH": path}
    subprocess.run([python, CASES / "plain_build.py", *builds], cwd=tmp_path, env=environment, check=True)
    shares = plan_shares(cases, "run")
    ours = {
        build: run_job(Job(case, shares=shares.get(case.key)), workers)
        for build, case in zip(builds, cases, strict=True)
    }
    workers.shared.close()
    assert sum("export" in result.seconds for result in ours.values()) == len(BUILDS)
    assert {build: result.figures.pte_digest for build, result in ours.items()} == {
        build: file_digest(tmp_path / f"{build}.pte") for build in builds
    }


Pair = namedtuple("Pair", ["left", "right"])
trees = st.recursive(
    st.none() | st.integers() | st.just(torch.Size([2, 3])),
    lambda inner: st.one_of(
        *(st.lists(inner, max_size=3).map(kind) for kind in (list, tuple, immutable_list)),
        *(
            st.dictionaries(st.text(max_size=1), inner, max_size=3).map(kind)
            for kind in (dict, immutable_dict, OrderedDict)
        ),
        st.builds(Pair, inner, inner),
    ),
)


def test_the_direct_walk_gives_what_torch_gives(monkeypatch):
    general_map, general_leaves = pytree.tree_map, pytree.tree_leaves
    monkeypatch.setattr(pytree, "tree_map", general_map)  # so that they are put back
    monkeypatch.setattr(pytree, "tree_leaves", general_leaves)
    patches.walk_arguments_directly()

    @settings(derandomize=True, deadline=None)
    @given(trees)
    def check(tree):
        assert pytree.tree_flatten(pytree.tree_map(repr, tree)) == pytree.tree_flatten(
            general_map(repr, tree)
        )
        assert pytree.tree_leaves(tree) == general_leaves(tree)

    check()


@pytest.mark.journeys
def test_each_of_xnnpack_s_patterns_has_the_operators_that_the_shortcut_looks_for(monkeypatch):
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer_utils as utilities

    made, export = [], utilities._get_aten_graph_module_for_pattern
    monkeypatch.setattr(
        utilities,
        "_get_aten_graph_module_for_pattern",
        lambda *given: made.append(export(*given)) or made[-1],
    )
    for transposed in (False, True):
        made.clear()
        for has_relu in (False, True):
            utilities._do_annotate_conv_bn(
                torch.fx.symbolic_trace(torch.nn.Identity()), None, None, has_relu, transposed
            )
        assert [may_hold_pattern(each.graph, transposed) for each in made] == [True] * 6


@pytest.mark.journeys
def test_each_pattern_of_a_trained_fold_has_what_the_shortcut_looks_for(monkeypatch):
    from torchao.quantization.pt2e import qat_utils

    found = []
    monkeypatch.setattr(
        qat_utils,
        "replace_pattern_with_filters",
        lambda _, pattern, *rest, **keys: found.append(patches.may_hold_trained_fold(pattern.graph)) or [],
    )
    exported = torch.export.export(torch.nn.BatchNorm1d(2).eval(), (torch.ones(3, 2),))
    assert not patches.may_hold_trained_fold(exported.graph)
    qat_utils._fold_conv_bn_qat(exported.module())
    assert found == [True] * 48


def test_the_installed_sources_are_the_tested_ones():
    """After an upgrade: copy the new digests, and run this file's journeys."""
    for tested in (shortcuts.REHEARSAL_SOURCES, *shortcuts.offered(BACKENDS["xnnpack"]).values()):
        assert {each: shortcuts.source_digest(each) for each in tested} == tested


def edited_copy(folder, file):
    """A package of links to the installed one, in which one file has a further line."""
    package, *inner = Path(file).parts
    original, copy = Path(importlib.util.find_spec(package).submodule_search_locations[0]), folder / package
    for part in inner:
        copy.mkdir()
        for each in original.iterdir():
            if each.name not in (part, "__pycache__"):
                (copy / each.name).symlink_to(each)
        original, copy = original / part, copy / part
    copy.write_bytes(original.read_bytes() + b"\nEDITED = True\n")


def test_an_edited_file_turns_off_what_relies_on_it(cases, workers, tmp_path):
    edited_copy(tmp_path, "torchao/quantization/pt2e/utils.py")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    environment = {**workers.environment(cases[0]), "PYTHONPATH": path}
    toolchain = workers.toolchain(cases[0].toolchain)
    with (
        workers.pool.temporary() as pool,
        pool.child(toolchain, "xnnpack", 1, environment, plain=False) as child,
    ):
        assert warmed_up(child, False) == (6, 0, None)


def forgetful(edit):
    """What a script sees of a graph that it has edited, before and after `recompile()`."""
    module = torch.fx.symbolic_trace(lambda x: (x.relu() + 1) * 2)
    module.inner = inner = torch.fx.symbolic_trace(lambda x: x + 1)
    for each in (module, inner):
        edit(each.graph, next(node for node in each.graph.nodes if node.name == "add"))

    def seen():
        pickled = pickle.loads(pickle.dumps(module))
        return [(each(torch.tensor(-3.0)).item(), each.code) for each in (module, inner, pickled)]

    stale = [(each(torch.tensor(-3.0)).item(), each.code) for each in (module, inner)]
    module.recompile()
    return stale, seen()


def inserted(graph, node):
    with graph.inserting_before(node):
        node.update_arg(0, graph.call_function(torch.exp, (node.args[0],)))


EDITS = {
    "target": lambda graph, node: setattr(node, "target", torch.sub),
    "argument": lambda graph, node: node.update_arg(1, 5),
    "inserted": inserted,
    "erased": lambda graph, node: [node.replace_all_uses_with(node.args[0]), graph.erase_node(node)],
}


@pytest.mark.parametrize("edit", EDITS)
def test_late_code_does_not_hide_a_forgotten_recompile(monkeypatch, edit):
    plain = forgetful(EDITS[edit])
    for name in ("recompile", "code", "__str__", "__reduce__", "__reduce_package__"):
        monkeypatch.setattr(torch.fx.GraphModule, name, vars(torch.fx.GraphModule)[name])  # to be put back
    patches.generate_code_late()
    assert forgetful(EDITS[edit]) == plain and plain[0][0] != plain[1][0]


def warmed_up(child, plain):
    """How many shortcuts it has taken and builds it has rehearsed, and why its warm-up failed."""
    warmup = "__import__('sys').modules['etdrift.worker.process.warmup']"
    state = f"len({warmup}.shortcuts.taken), len({warmup}._rehearsed), {warmup}.warm_up('xnnpack', {plain})"
    return tuple(child.open(Service("builtins:eval"), 60, f"[{state}]").copy())


@pytest.mark.parametrize("on", [True, False])
def test_a_suite_decides_whether_its_workers_take_them(workers, tmp_path, on):
    suite = write_suite(tmp_path, models=["zoo:attention"], targets=["xnnpack-fp32"], shortcuts=on)
    (case,) = load_suite(str(suite)).cases()
    with workers.attempt(case) as attempt:
        taken, rehearsed, failure = warmed_up(attempt.child, not on)
        assert (taken, bool(rehearsed), failure) == (7 if on else 0, on, None)
        assert psutil.Process(attempt.child.pid).parent().num_threads() == 1
