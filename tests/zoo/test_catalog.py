from importlib.resources import files
from pathlib import Path
from typing import Any

import pytest
import torch
import yaml

from etdrift.case import ModelSpec, Source
from etdrift.errors import UserError
from etdrift.sources.zoo.spec import tags_of_models
from etdrift.suite.loading import load_suite
from etdrift.worker.models.loading import load_model
from etdrift.worker.models.model import Model
from etdrift.worker.reference.eager import flat_inputs, flatten_outputs
from etdrift.worker.tensors import values_digest
from etdrift.zoo import catalog


def load(name: str) -> Model:
    return load_model(ModelSpec(name, Source("zoo", name)), Path.cwd())


def run(model: Model) -> list[list[torch.Tensor]]:
    with torch.no_grad():
        results = [model.module(*sample.args) for sample in model.methods[0].samples]
    return [[tensor for _, tensor in flatten_outputs(result)] for result in results]


def entries(suite: str) -> dict[str, Any]:
    models = yaml.safe_load((files("etdrift.configs") / f"{suite}.yaml").read_text())["models"]
    return {entry["source"].removeprefix("zoo:"): entry for entry in models if entry["source"][:4] == "zoo:"}


def test_every_model_runs_on_samples_that_it_is_not_calibrated_on() -> None:
    for name in catalog.names():
        model = load(name)
        samples, calibration = (
            {values_digest(flat_inputs(sample)) for sample in part}
            for part in (model.methods[0].samples, model.methods[0].calibration)
        )
        assert len(samples) > 1 and not samples & calibration, name
        finite = all(tensor.isfinite().all() for outputs in run(model) for tensor in outputs)
        assert finite is (name != "log_of_nan"), name


def test_suites_list_the_zoo() -> None:
    families = {name: family.__name__ for family in catalog.OPERATOR_FAMILIES for name in family()}
    assert len(set(catalog.names())) == len(catalog.names())
    assert len(families) >= 150
    assert {case.model.name: case.model.tags[0] for case in load_suite("operators").pairs} == families
    assert set(tags_of_models()) == set(catalog.names())
    assert set(entries("smoke")) < set(entries("nightly")) == set(catalog.ARCHITECTURES)


@pytest.mark.parametrize(("name", "expected"), [("gated_ffn", "f595da73"), ("depthwise_cnn", "98cc6966")])
def test_weights_and_inputs_never_change(name: str, expected: str) -> None:
    """A change, by an edit here or by a release of torch, starts new series in every user's history."""
    model = load(name)
    inputs = (leaf for sample in model.methods[0].samples for leaf in flat_inputs(sample))
    assert values_digest([*model.module.state_dict().values(), *inputs]).startswith(expected)


def test_trained_model_reads_digits_that_it_has_not_seen() -> None:
    model = load("depthwise_cnn")
    assert model.metric is not None
    assert model.metric.score(run(model)) >= 0.9


def test_decoder_remembers_earlier_tokens() -> None:
    last = load("kv_decoder").methods[0].samples[-1]
    assert not torch.allclose(run(load("kv_decoder"))[-1][0], load("kv_decoder").module(*last.args))


def test_unknown_name() -> None:
    with pytest.raises(UserError, match="Did you mean `gated_ffn`"):
        load("gated_fn")
