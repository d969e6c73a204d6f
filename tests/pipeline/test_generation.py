"""`generate`, on a tiny Llama."""

import pytest
import torch

from tests.cases.language import GPT_NEO, save_llama, tiny_decoder
from tests.support import CASES, etdrift, model, run_suite

pytestmark = pytest.mark.journeys

TOKENS = 8


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("generation")


@pytest.fixture(scope="module")
def llama(folder):
    return save_llama(folder / "llama")


@pytest.fixture(scope="module")
def ran(folder, llama):
    targets = [
        "xnnpack-fp32",
        {"name": "xnnpack-8da4w", "quantization": {"embeddings": "int8"}, "limits": {"kl": 1e-4}},
        {"name": "spoiled", "extends": "portable", "passes": [f"{CASES}/language.py:stops_at_a_position"]},
    ]
    tiny_decoder("gpt_neo", **GPT_NEO).save_pretrained(folder / "neo")
    generate = {"generate": {"tokens": TOKENS}}
    return run_suite(
        folder,
        models=[
            {"name": "llama", "source": "hf:./llama", **generate},
            {"name": "neo", "source": "hf:./neo", "targets": ["xnnpack-fp32"], **generate},
        ],
        targets=targets,
        checks=["layers"],
        expected=[{"target": "spoiled", "kind": "mismatch", "reason": "planted"}],
    )


def test_in_float_the_text_is_what_transformers_generates(ran, llama):
    ran.assert_healthy("llama", target="xnnpack-fp32")
    rows = ran.rows("generations", "llama", target="xnnpack-fp32")
    assert len(rows) == 2
    for row in rows:
        prompt = torch.tensor([list(map(int, row["prompt_text"].split()))])
        theirs = llama.generate(prompt, max_new_tokens=TOKENS, do_sample=False, eos_token_id=None)[
            0, -TOKENS:
        ]
        assert row["runtime_text"] == row["eager_text"] == " ".join(map(str, theirs.tolist()))
        assert (row["first_departure"], row["top1_agreement"]) == (None, 1) and row["kl"] < 1e-8


def test_quantization_loses_and_the_backend_does_not(ran):
    failure = ran.failure("llama", target="xnnpack-8da4w")
    assert (failure["kind"], failure["code"], failure["stage"]) == ("over_budget", "kl", "quantize")
    rows = ran.rows("generations", "llama", target="xnnpack-8da4w")
    assert rows and all(row["backend_kl"] < row["quantization_kl"] / 10 for row in rows)
    operators = {row["op"] for row in ran.rows("operators", "llama", target="xnnpack-8da4w") if row["cpu"]}
    assert "quantized_decomposed::embedding_byte" in operators


def test_a_text_departs_where_its_row_says(ran):
    departed = [row for row in ran.rows("generations", "llama") if row["first_departure"] is not None]
    assert departed
    for row in departed:
        pairs = zip(row["eager_text"].split(), row["runtime_text"].split(), strict=True)
        assert [ours == theirs for ours, theirs in pairs].index(False) == row["first_departure"]


def test_a_fault_of_the_cache_is_placed_at_its_step_and_layer(ran):
    failure = ran.failure("llama", target="spoiled")
    assert failure["layer"] == "model.layers.0.self_attn"
    assert "written to keys_0" in failure["message"] and "first at step 5," in failure["message"]


def test_a_wrapper_that_is_not_the_plain_model_fails(ran):
    failure = ran.failure("neo")
    assert (failure["kind"], failure["stage"], failure["code"]) == ("mismatch", "export", "static cache")
    assert "first at step 0 of prompt 0" in failure["message"] and "`window_size` is 12" in failure["message"]


def test_the_report_has_both_texts(ran, folder):
    assert etdrift("report", "--output", folder / "report.html", "--store", ran.store).returncode == 0
    row = next(row for row in ran.rows("generations", "llama") if row["first_departure"] is not None)
    page = (folder / "report.html").read_text()
    assert f"{row['eager_text']}</td><td>" in page and row["runtime_text"] in page


def test_the_static_cache_wrapper_of_transformers_needs_strict_and_is_told_so(tmp_path):
    source = "recipes.py:static_cache_wrapper"
    models = [model(source, "xnnpack-fp32", name=name, strict=name == "strict") for name in ("strict", "lax")]
    ran = run_suite(tmp_path, models=models, checks=["outputs"])
    ran.assert_healthy("strict")
    assert "set `strict: true`" in ran.failure("lax")["message"]
