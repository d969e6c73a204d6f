"""The static cache of `generate` against the plain model, on tiny decoders with random weights."""

import inspect
from typing import Any

import pytest
import torch

from etdrift.case import Generate
from etdrift.errors import UserError
from etdrift.sources.hf.generation import Decoder, generating_model
from tests.cases.language import GPT_NEO, tiny_decoder


def departure(kind, dtype=torch.float32, tokens=8, **config):
    module = tiny_decoder(kind, **config).to(dtype)
    return generating_model(module, None, Generate((), tokens), f"hf:{kind}").generation.departure


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("gpt2", {}),
        ("gpt2", {"dtype": torch.float16}),
        ("llama", {"dtype": torch.bfloat16}),
        ("llama", {"initializer_range": 1.0, "num_hidden_layers": 24}),  # it amplifies its rounding
        ("mixtral", {"num_key_value_heads": 1}),
        ("bert", {"is_decoder": True}),
        ("gpt_neo", {**GPT_NEO, "tokens": 4}),
    ],
)
def test_a_right_wrapper_raises_no_alarm(kind, options):
    assert departure(kind, **options) is None


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        ("gpt_neo", GPT_NEO, "its `window_size` is 12"),
        ("gpt_neo", {**GPT_NEO, "tokens": 5, "dtype": torch.bfloat16}, "its `window_size` is 12"),
        ("roberta", {"is_decoder": True}, "counts positions from 0"),
        ("bert", {}, "attend to later ones"),
    ],
)
def test_a_wrong_wrapper_is_found_with_its_cause(kind, options, cause):
    found = departure(kind, **options)
    assert cause in found.form and not found.score.passed


@pytest.mark.parametrize(
    ("kind", "config", "cause"),
    [
        ("lfm2", {"layer_types": ["conv", "full_attention"], "num_key_value_heads": 1}, "its conv layers"),
        ("openai-gpt", {}, "not every layer writes keys and values"),
    ],
)
def test_another_kind_of_state_is_refused_by_name(kind, config, cause):
    with pytest.raises(UserError, match=f"hf:{kind} cannot run on the static cache .*: {cause}"):
        departure(kind, **config)


def test_the_wrapper_works_as_a_reproducer_copies_it():
    scope = {"inspect": inspect, "Any": Any, "torch": torch}
    exec(inspect.getsource(Decoder), scope)
    module, step = tiny_decoder("llama").eval(), (torch.tensor([[1, 2]]), torch.tensor([0]))
    assert torch.equal(scope["Decoder"](module, 4)(*step), Decoder(module, 4)(*step))
