"""Which failures are one fault, and what the store says of a fault over several hunts."""

from contextlib import closing
from dataclasses import replace

import pytest

from etdrift.findings import COMMAND_STREAM, IN_THE_TOSA, Details, Finding, Kind
from etdrift.history.queries.faults import read_faults
from etdrift.history.storage.compaction import merge
from etdrift.history.storage.database import Database
from etdrift.history.storage.store import Store
from etdrift.hunts.coverage import Coverage
from etdrift.hunts.ledger import Ledger
from etdrift.hunts.reproducers import fewest
from etdrift.hunts.sketch import Root, Sketch, Specimen, Step
from etdrift.hunts.symptoms import error_symptom, failures
from etdrift.hunts.worker.operators import FAMILIES
from etdrift.report.site.building import write_site
from etdrift.results import FallbackRow
from etdrift.vocabulary import Stage
from tests.history.nights import result

TARGET = "xnnpack-fp32"


def failure(*steps, finding=None, backend="xnnpack", on_cpu=(), values="normal"):
    """A chain of operators, each perhaps with attributes as `conv2d.stride`. The last one is wrong."""
    names = [each.partition(".")[0] for each in steps]
    chain = tuple(
        Step(name, name, (before,), dict.fromkeys(each.split(".")[1:], 2))
        for name, before, each in zip(names, ["x", *names], steps, strict=False)
    )
    specimen = Specimen(Sketch((Root("x", (1, 4), values),), chain, (names[-1],)), "", "<code>", FAMILIES)
    ran = result(finding or Finding(Kind.MISMATCH, Stage.RUN, "wrong <b>", names[-1]), partitions=1)
    ran = replace(ran, fallbacks=tuple(FallbackRow("forward", each, each, "", "", 1) for each in on_cpu))
    (found,) = failures(specimen, ran, backend)
    return found


def error(message):
    return Finding(Kind.ERROR, Stage.LOWER, message)


@pytest.fixture
def hunt(tmp_path):
    """Starts a further hunt in one store."""
    with closing(Database(Store.create(tmp_path / "store"))) as database:
        yield lambda release="1.6.0", toolchain="current": Ledger(database, [TARGET], toolchain, release)


def stored(ledger, view="faults"):
    ledger.flush()
    with closing(Database(ledger.store)) as database:
        return read_faults(database, view)


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        (
            "layer a: KeyError: 'val' (raised in f, x.py:53)",
            "layer b_2: KeyError: 'val' (raised in f, x.py:55)",
            True,
        ),
        ("KeyError: 'val' (raised in f, x.py:53)", "KeyError: 'val' (raised in g, y.py:53)", False),
        (
            "Expected shape (1, 4, 1), but received (1, 1, 4)",
            "Expected shape (2, 3), but received (3, 2)",
            True,
        ),
        ("Failed to create convolution node 4", "Failed to create convolution node 17", True),
        ("Failed to create convolution node 4", "Failed to create softmax node 4", False),
        ("Node aten_add_tensor_3 has no user", "Node aten_relu_default has no user", True),
        ("Unsupported dtype torch.bool for SIGMOID", "Unsupported dtype torch.int32 for FLOOR", True),
        (
            "0x12: Check failed (same(a)): ; in aten::a",
            "0x12: Check failed (same(a)): ; Check failed (b): ",
            True,
        ),
        (
            "0x12: Check failed (same(a)): ; in aten::a",
            "0x12: Check failed (is_long(a)): ; in aten::a",
            False,
        ),
        ("TOSA-1.0+INT lacks it", "TOSA-1.0+INT+int16+cf lacks it", True),
        ("Missing out variants: {'aten::a'}", "Missing out variants: {'aten::b'}", False),
    ],
)
def test_an_errors_symptom_leaves_out_what_is_particular_to_its_model(first, second, same):
    assert (error_symptom(Kind.ERROR, first) == error_symptom(Kind.ERROR, second)) is same


IN_TOSA = Finding(Kind.MISMATCH, Stage.LOWER, "wrong", "pad", IN_THE_TOSA)
SHAPED = Finding(Kind.MISMATCH, Stage.QUANTIZE, "it is float32[1] where it should be float32[]")
IN_STREAM = Finding(Kind.MISMATCH, Stage.LOWER, "wrong", details=Details(fault_of=COMMAND_STREAM))
UNSTEADY = Finding(Kind.NONDETERMINISTIC_BUILD, Stage.PARTITION, "differs")
IN_TORCH = Finding(Kind.MISMATCH, Stage.LOWER, "wrong", "pad")


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        (failure("conv2d", "softmax"), failure("max_pool2d", "softmax"), True),
        (failure("conv2d", "softmax"), failure("conv2d", "softmax.dim"), True),
        (failure("conv2d", "softmax"), failure("permute", "softmax"), True),
        (failure("conv2d", "softmax"), failure("conv2d", "mean"), False),
        (failure("softmax"), failure("conv2d", "softmax"), False),
        (failure("avg_pool2d.padding"), failure("avg_pool2d.ceil_mode"), False),
        (failure("avg_pool2d.padding"), failure("avg_pool2d.padding.stride"), True),
        (failure("conv2d", "mul_scalar"), failure("conv2d", "div_scalar"), True),
        (failure("mul_scalar"), failure("div_scalar"), False),
        (failure("cumsum"), failure("cumsum.dim", backend="ethos-u"), False),
        (failure("cumsum", on_cpu=["cumsum"]), failure("cumsum", backend="ethos-u", on_cpu=["cumsum"]), True),
        (
            failure("pad", finding=IN_TOSA, backend="tosa"),
            failure("pad", finding=IN_TOSA, backend="ethos-u"),
            True,
        ),
        (failure("pad", finding=IN_TORCH), failure("pad", finding=IN_TORCH, on_cpu=["pad"]), True),
        (failure("pad", finding=IN_TORCH), failure("conv2d", "pad", finding=IN_TOSA), False),
        (failure("conv2d", "softmax"), failure("batch_norm", "softmax"), True),
        (failure("conv1d.stride"), failure("conv2d.stride"), True),
        (failure("conv1d.stride"), failure("conv2d.padding"), False),
        (
            failure("chunk", "add", finding=replace(IN_STREAM, layer="add")),
            failure("slice", "softmax", finding=replace(IN_STREAM, layer="softmax")),
            True,
        ),
        (failure("add", finding=UNSTEADY), failure("mul", finding=UNSTEADY, backend="tosa"), True),
        (failure("var", finding=SHAPED), failure("mul_scalar", finding=SHAPED), True),
        (failure("conv2d", finding=error("one output too few")), failure("conv2d"), True),
        (failure("floor", finding=error("no floor")), failure("tanh", finding=error("no tanh")), False),
        (
            failure("floor", finding=error("no floor"), values="integers"),
            failure("tanh", finding=error("no tanh"), values="mask"),
            True,
        ),
        (failure("add", finding=error("no rank 0")), failure("mul", finding=error("no rank 0")), True),
    ],
)
def test_which_shrunk_failures_are_one_fault(hunt, first, second, same):
    ledger = hunt()
    rows = [ledger.add(each, TARGET, False, None)[0] for each in (first, second)]
    assert (rows[0].fault_id == rows[1].fault_id) is same
    assert [each.times_seen for each in stored(ledger)] == ([2] if same else [1, 1])


def test_a_fault_that_needs_the_users_code_is_not_the_backends(hunt):
    ledger = hunt()
    assert [ledger.add(failure("relu"), TARGET, yours, None)[1] for yours in (False, True, True)] == [
        True,
        True,
        False,
    ]


def test_a_users_pass_has_a_fault_for_each_neighbour(hunt):
    ledger = hunt()
    assert all(ledger.add(failure(each, "relu"), TARGET, True, None)[1] for each in ("conv2d", "add"))


def test_a_missing_kernel_is_counted_apart(hunt):
    ledger = hunt()
    ledger.add(failure("var", finding=error("Missing out variants: {'aten::var'}")), TARGET, False, None)
    assert stored(ledger) == [] and [each.operators for each in stored(ledger, "lacking")] == [["var"]]


def test_a_fault_is_known_then_fixed_and_then_back(hunt):
    first = hunt("1.5.1")
    fault = first.add(failure("conv2d", "softmax"), TARGET, False, "softmax")[0].fault_id
    assert list(first.new) == [fault] and (first.folder(fault) / "model.py").read_text() == "<code>"

    second = hunt("1.6.0")
    second.see(fault, TARGET, models=0)
    (row,) = stored(second)
    assert not second.new and second.patterns_on(TARGET)
    assert (row.releases, row.times_seen, row.fixed_at) == (["1.5.1", "1.6.0"], 1, None)

    third = hunt("1.10.0")
    third.miss(fault, TARGET)
    assert stored(third)[0].fixed_in == "1.10.0" and not hunt().patterns_on(TARGET)

    older = hunt("1.6.0", toolchain="old")
    older.see(fault, TARGET)
    assert not older.new and stored(older)[0].fixed_in == "1.10.0"

    fourth = hunt("1.11.0")
    fourth.see(fault, TARGET, models=0)
    assert list(fourth.new) == [fault] and stored(fourth)[0].fixed_at is None


def test_coverage_and_faults_add_up_over_hunts_and_through_a_merge(hunt):
    found = failure("conv2d", "softmax")
    for _ in range(7):
        ledger = hunt()
        ledger.cover(TARGET, Coverage.of_model(found.specimen.sketch, {"conv2d"}, [], changed=False))
        ledger.add(found, TARGET, False, None)
        ledger.flush()
    for _ in range(3):  # each takes one step
        merge(ledger.store, grace_seconds=0)
        coverage = hunt().coverage[TARGET]
        assert (coverage.tried["conv2d > softmax"], coverage.reached["conv2d > softmax"]) == (7, 0)
        assert [each.times_seen for each in stored(hunt())] == [7]
    assert ledger.store.table_files("1-merged-*")


@pytest.mark.thorough
def test_the_site_shows_a_faults_text_as_text(hunt, tmp_path):
    from etdrift.history.storage.batches import BatchWriter
    from etdrift.history.storage.rows import HuntRow

    ledger = hunt()
    row = ledger.add(failure("conv2d", "softmax"), TARGET, False, None)[0]
    times = row.found_at, row.found_at
    BatchWriter(ledger.store, "hunt").add(
        "hunts", [HuntRow("h", "s", TARGET, "", "", *times, 0, 9, 9, 0, None, 0, 0)]
    )
    write_site(ledger.store, tmp_path / "site")
    page = (tmp_path / "site/faults.html").read_text()
    assert "1 open fault" in page and "wrong &lt;b&gt;" in page and "&lt;code&gt;" in page


@pytest.mark.parametrize(("needed", "suspects"), [({"3"}, []), ({"17", "18"}, ["18"]), ({"2", "30"}, ["30"])])
def test_a_users_graph_shrinks_to_the_operators_that_its_error_needs(needed, suspects):
    assert set(fewest([str(each) for each in range(40)], needed.issubset, suspects)) == needed
