"""The models that a hunt draws, and the smaller ones that it proposes."""

from collections import Counter
from dataclasses import replace

import pytest
import torch
from torch import nn

from etdrift.hunts.coverage import Coverage, pattern_name
from etdrift.hunts.sketch import Extra, Root, Sketch, Step, pair
from etdrift.hunts.worker import outlines
from etdrift.hunts.worker.generator import Generator
from etdrift.hunts.worker.layout import InvalidError, Layout, specimen
from etdrift.hunts.worker.operators import OPERATORS
from etdrift.hunts.worker.session import DrawingSession
from etdrift.sources.generated.loading import load


def draw(seed, coverage=None, avoided=()):
    return Generator(str(seed), coverage or Coverage(), avoided, halves=True).draw()


def outputs(code):
    made = load("model", code)
    with torch.no_grad():
        results = [made["module"].eval()(*sample) for sample in made["inputs"]]
    return [each for result in results for each in (result if isinstance(result, tuple) else [result])]


def test_a_seed_gives_one_model_whose_two_forms_compute_the_same_finite_values():
    models = [draw(seed) for seed in range(25)]
    assert len({each.code for each in models}) == len(models)
    assert draw(7) == models[7]
    for each in models:
        wrapped, readable = outputs(each.code), outputs(each.readable_code)
        assert all(map(torch.equal, wrapped, readable)) and all(value.isfinite().all() for value in wrapped)


ROOTS = [
    Root("x", shape, values)
    for shape in ((2, 4, 8, 6), (2, 4, 6), (4, 6), (1, 2, 4, 4, 4))
    for values in ("normal", "positive", "integers")
]


def is_valid(op, root, attributes):
    operands = ("x", *(Extra(each.holders[0]) for each in OPERATORS[op].operands))
    try:
        Layout.of(Sketch((root,), (Step("step", op, operands, attributes),), ("step",)))
    except InvalidError:
        return False
    return True


def test_every_operator_and_attribute_of_the_table_can_be_drawn():
    """A mistake in an entry would only look like a step that eager refuses."""
    # These need a second attribute, or a producer.
    beside = {"output_padding": {"stride": 2}, "mode": {"pad": (1, 1, 1, 1)}}
    roots = [*ROOTS, Root("x", (1, 1, 4, 1))]
    never = [op for op in OPERATORS if not any(is_valid(op, root, {}) for root in roots) and op != "permute"]
    for op, operator in OPERATORS.items():
        for name, choices in operator.attributes.items():
            options = ({name: value, **beside.get(name, {})} for value in choices if value != choices[0])
            if not any(is_valid(op, root, attributes) for attributes in options for root in roots):
                never.append(f"{op}.{name}")
    assert never == []


def test_a_known_faults_pattern_is_avoided_unless_it_seldom_shows_the_fault():
    def share(coverage):
        return sum("linear" in draw(seed, coverage, [["linear"]]).sketch.operators for seed in range(20))

    too_wide = Coverage(tried=Counter({pattern_name(["linear"]): 100}))
    assert share(Coverage()) <= 2 < share(too_wide)


def test_what_is_worth_trying_next():
    both = pair("add", "relu")

    def appeal(commonness=4, **counts):
        return Coverage(**counts).appeal("add", "relu", commonness)

    assert appeal() > appeal(1) > appeal(tried=Counter({both: 8}))
    assert appeal(tried=Counter(relu=50)) < appeal() / 5  # it always fell back
    assert appeal(tried=Counter({both: 3}), changed=Counter({both: 3})) > 20 * appeal(
        tried=Counter({both: 3})
    )
    new_modes = Coverage()
    new_modes.add(Coverage.of_model(CHAIN, {"relu"}, [("relu", "POOL table")], changed=False))
    assert new_modes.rare_modes == {"relu": 1} and new_modes.counts() == {"pairs": 0, "modes": 1}
    new_modes.add(Coverage.of_model(CHAIN, {"conv2d", "relu"}, [("relu", "POOL table")], changed=False))
    assert new_modes.rare_modes == {"relu": 0} and new_modes.counts() == {"pairs": 1, "modes": 1}


CHAIN = Sketch(
    (Root("x", (2, 8, 11, 9), channels_last=True),),
    (
        Step("tanh", "tanh", ("x",)),
        Step("conv2d", "conv2d", ("tanh",), {"stride": 2, "padding": 1, "bias": False}),
        Step("relu", "relu", ("conv2d",)),
        Step("add", "add", ("relu", Extra("parameter", 1))),
        Step("softmax", "softmax", ("add",), {"dim": 1}),
    ),
    ("softmax", "conv2d"),
)


def shrunk(sketch, fails):
    session, done = DrawingSession(), set()
    while found := session.next_reduction(sketch, None, done):
        label, smaller = found
        sketch = smaller.sketch if fails(smaller.sketch.features()) else sketch
        done |= set() if smaller.sketch is sketch else {label}
    return sketch


@pytest.mark.parametrize(
    "needed",
    [
        {"conv2d", "relu", "conv2d > relu", "conv2d.stride"},
        {"add", "add.parameter"},
        {"tanh", "channels_last"},
        {"conv2d", "relu", "conv2d > relu", "conv2d.readers", "several outputs"},
    ],
)
def test_a_model_shrinks_to_what_its_failure_needs(needed):
    small = shrunk(CHAIN, needed.issubset)
    assert small.features() == needed
    assert max(size for root in small.roots for size in root.shape) <= 4


def test_a_second_reader_shrinks_to_an_output():
    steps = (Step("relu", "relu", ("x",)), Step("tanh", "tanh", ("relu",)), Step("neg", "neg", ("relu",)))
    branched = Sketch((Root("x", (2, 4)),), steps, ("tanh", "neg"))
    small = shrunk(branched, {"relu > tanh", "relu.readers"}.issubset)
    assert small.operators == ("relu", "tanh") and set(small.outputs) == {"relu", "tanh"}


def test_an_ill_conditioned_model_is_refused():
    steps = (Step("exp", "exp", ("x",)), Step("again", "exp", ("exp",)))
    with pytest.raises(InvalidError):
        specimen(Sketch((Root("x", (8, 8)),), steps, ("again",)))


def test_a_dynamic_axis_reaches_the_further_inputs_and_no_layers_size():
    sketch = Sketch(
        (Root("x", (2, 5, 4)),),
        (Step("add", "add", ("x", Extra())), Step("linear", "linear", ("add",))),
        ("linear",),
    )
    made = load("model", specimen(replace(sketch, dynamic_axis=1)).code)
    assert [[tuple(each.shape) for each in sample] for sample in made["inputs"]] == [
        [(2, 6, 4)] * 2,
        [(2, 5, 4)] * 2,
    ]
    with pytest.raises(InvalidError):
        specimen(replace(sketch, dynamic_axis=2))


def test_a_users_model_is_read_with_its_attributes_and_cut_into_valid_pieces():
    layers = (
        nn.Conv2d(3, 96, 5, stride=2, padding=2),
        nn.Hardswish(),
        nn.Conv2d(96, 96, 3, groups=96),
        nn.Dropout(),
        nn.Softmax(1),
    )
    outline = outlines.outline(
        torch.export.export(nn.Sequential(*layers).eval(), (torch.randn(1, 3, 64, 64),))
    )
    assert [(step.op, dict(step.attributes)) for step in outline.steps] == [
        ("conv2d", {"out_channels": 48, "kernel_size": 5, "stride": 2, "padding": 2}),
        ("hardswish", {}),
        ("conv2d", {"out_channels": "1 * s[1]", "groups": "s[1]"}),
        ("softmax", {"dim": 1}),
    ]
    pieces = [DrawingSession().draw(str(seed), Coverage(), [], False, outline).sketch for seed in range(8)]
    pairs = {pair("conv2d", "hardswish"), pair("hardswish", "conv2d"), pair("conv2d", "softmax")}
    assert all(each.features() & pairs for each in pieces)
    assert len({each.roots for each in pieces}) > 3
