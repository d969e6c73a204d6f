"""Precision by layer, and what it costs, through real builds."""

import pytest

import etdrift
from etdrift.advice.result import Advice, Point, ProgramFigures, print_advice
from etdrift.case import Quantization, Target
from etdrift.compare.sensitivity import Goal
from tests.support import ROOT, model, run_suite, write_suite

pytestmark = pytest.mark.thorough


def npu(name, **options):
    return {"name": name, "extends": "ethos-u55-128", "quantization": options}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    targets = [
        npu("whole"),
        npu("mixed", int16=["depthwise", "point*"], skip=["pointwise"]),
        {"name": "typo", "extends": "xnnpack-int8", "quantization": {"skip": ["deptwise"]}},
        {"name": "glob", "extends": "xnnpack-int8", "quantization": {"skip": ["*wise"]}},
    ]
    keys = {"models": ["zoo:depthwise_cnn"], "targets": targets, "checks": ["layers"]}
    expected = [{"target": "typo", "kind": "error", "reason": "planted"}]
    return run_suite(tmp_path_factory.mktemp("layers"), expected=expected, **keys)


def dtypes(ran, target):
    return {row["modules"][0]: row["dtype"] for row in ran.rows("layers", "depthwise_cnn", target=target)}


def test_a_glob_leaves_layers_in_float(ran):
    assert (dtypes(ran, "glob")["stem.0"], dtypes(ran, "glob")["depthwise.0"]) == ("int8", "float32")


def test_int16_by_layer_and_float_wins(ran):
    assert ran.case("depthwise_cnn", target="mixed")["status"] == "pass"
    assert dtypes(ran, "mixed")["depthwise.0"] == "int16"


def test_a_path_that_matches_nothing_lists_the_near_ones(ran):
    message = ran.failure("depthwise_cnn", target="typo")["message"]
    assert "'deptwise', which is no layer of this model. Did you mean `depthwise`" in message


def test_the_cpus_work_is_counted_beside_the_npus(ran):
    macs = [ran.case("depthwise_cnn", target=target)["cpu_macs"] for target in ("whole", "mixed")]
    assert macs == [0, 16 * 4 * 4 * 8] and "2,048" in ran.stdout


def test_a_fused_layer_joins_the_npus_rows(ran):
    (row,) = ran.sql(
        "SELECT l.modules, n.macs, n.mac_use FROM layers l JOIN npu_layers n USING (target) "
        "WHERE target = 'whole' AND l.layer = 'stem.1' AND list_contains(l.modules, n.layer)"
    )
    assert (row["modules"], row["macs"]) == (["stem.0", "stem.1"], 8 * 8 * 8 * 9) and 0 < row["mac_use"] <= 1


@pytest.mark.parametrize(
    ("target", "goal", "words"),
    [
        (None, {"metric": 0.9}, "one case, not 2"),
        ("xnnpack-fp32", {"metric": 0.9}, "has no `quantization`"),
        ("xnnpack-int8", {}, "give --metric, --top1-agreement or --float-sqnr-db"),
    ],
)
def test_advice_needs_one_quantized_case_and_a_goal(tmp_path, target, goal, words):
    suite = write_suite(tmp_path, models=[model("models.py:tower", "xnnpack-fp32", "xnnpack-int8")])
    with pytest.raises(etdrift.EtdriftError, match=words):
        etdrift.advise(suite, target=target, **goal)


def test_advice_raises_layers_only_for_what_equalizing_leaves(tmp_path):
    suite = ROOT / "examples/outlier_channel/suite.yaml"
    advice = etdrift.advise(suite, target="xnnpack-int8", float_sqnr_db=34)
    stock, equalized, *_ = (point.figures for point in advice.points)
    assert advice.met and advice.quantization["equalize"] and advice.quantization["skip"]
    assert equalized.float_sqnr_db > stock.float_sqnr_db + 15 and equalized.pte_bytes == stock.pte_bytes
    assert stock.float_macs == equalized.float_macs == 0 < advice.after.float_macs < 1


def test_an_answer_that_missed_the_goal_is_not_offered(capsys):
    target = Target("int8", "xnnpack", quantization=Quantization(skip=("head",)))
    figures = ProgramFigures("host", None, 9.0, 9.0, *[None] * 6, failures=())
    points = (Point("no change", target, figures), Point("1 layer in float", target, figures))
    print_advice(
        Advice("m", target, Goal(20), False, "It misses.", None, None, (), (), figures, figures, points, 8)
    )
    printed = capsys.readouterr().out
    assert "Add this" not in printed and "2: 1 layer in float, which misses the goal" in printed
    assert "searched on the same 8 samples" in printed
