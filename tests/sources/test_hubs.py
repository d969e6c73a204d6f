import socket
import sys
import threading
import time
import wave
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch

from etdrift.case import ModelSpec, Source
from etdrift.errors import MachineError, UserError
from etdrift.sources import stock
from etdrift.support.digests import digest
from etdrift.worker.models.loading import load_model
from etdrift.worker.models.model import Model
from etdrift.worker.reference.eager import flat_inputs, flatten_outputs
from etdrift.worker.tensors import values_digest
from etdrift.zoo.data import photo_files

transformers = pytest.importorskip("transformers")
torchvision = pytest.importorskip("torchvision")
constants = pytest.importorskip("huggingface_hub.constants")

TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
IMAGENET_BELL_COTE, IMAGENET_PALACE = 442, 698


def load(source: str, options: dict[str, Any] | None = None, **keys: Any) -> Model:
    kind, _, name = source.partition(":")
    return load_model(ModelSpec("hub", Source(kind, name), options or {}, **keys), Path.cwd())


def outputs(model: Model, sample: int = 0) -> dict[str, torch.Tensor]:
    call = model.methods[0].samples[sample]
    with torch.no_grad():
        return dict(flatten_outputs(model.module(*call.args, **call.kwargs)))


def assert_apart(model: Model) -> None:
    samples = (*model.methods[0].samples, *model.methods[0].calibration)
    assert len({values_digest(flat_inputs(sample)) for sample in samples}) == len(samples)


def test_pretrained_resnet_sees_the_building_in_its_photo() -> None:
    model = load("timm:resnet18.a1_in1k")
    assert {IMAGENET_BELL_COTE, IMAGENET_PALACE} < set(outputs(model)["output"].topk(5).indices[0].tolist())
    assert (model.scores_output, model.code_digest) == (0, "")
    assert_apart(model)


def test_pretrained_minilm_on_lines_of_text(tmp_path: Path) -> None:
    lines = tmp_path / "lines.txt"
    lines.write_bytes(b"A cat sleeps.\r\n\r\nThe kitten is having a nap.\r\nInterest rates rose again.\r\n")
    model = load("hf:sentence-transformers/all-MiniLM-L6-v2", {"sequence_length": 12}, inputs=lines)
    cat, kitten, rates = (outputs(model, i)["last_hidden_state"] for i in range(3))
    assert cat.shape == kitten.shape == (1, 12, 384)
    assert torch.dist(cat[0, 0], kitten[0, 0]) < torch.dist(cat[0, 0], rates[0, 0])
    assert f"{model.wrapper_prefix}encoder.layer.0" in dict(model.module.named_modules())


@pytest.mark.parametrize(
    ("source", "options"),
    [("torchvision:squeezenet1_1", {"weights": None}), ("timm:test_vit", {"pretrained": False})],
)
def test_untrained_vision_model_on_a_folder_of_images(source: str, options: dict[str, Any]) -> None:
    model = load(source, {**options, "image_size": 32}, inputs=photo_files()[0].parent)
    assert [sample.args[0].shape for sample in model.methods[0].samples] == [(1, 3, 32, 32)] * 2
    assert outputs(model)["output"].shape == (1, 1000)


def test_causal_model_exports_with_no_cache_and_in_float32(tmp_path: Path) -> None:
    config = transformers.LlamaConfig(vocab_size=20, **TINY)
    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(tmp_path)
    model = load(f"hf:{tmp_path}", {"sequence_length": 4})
    assert {name: (t.dtype, t.shape) for name, t in outputs(model).items()} == {
        "logits": (torch.float32, (1, 4, 20))
    }
    program = torch.export.export(model.module, (), dict(model.methods[0].samples[0].kwargs))
    assert program.graph_signature.user_inputs == ("input_ids", "attention_mask")
    assert model.scores_output == 0
    assert_apart(model)


def test_classifier_with_and_without_its_head(tmp_path: Path) -> None:
    config = transformers.BertConfig(vocab_size=20, max_position_embeddings=16, num_labels=3, **TINY)
    transformers.BertForSequenceClassification(config).save_pretrained(tmp_path)
    assert outputs(load(f"hf:{tmp_path}"))["logits"].shape == (1, 3)
    assert load(f"hf:{tmp_path}", {"head": False}).scores_output is None
    with pytest.raises(UserError, match="at most 16 tokens"):
        load(f"hf:{tmp_path}", {"sequence_length": 17})


def test_vision_transformer_uses_its_processor(tmp_path: Path) -> None:
    config = transformers.ViTConfig(image_size=16, patch_size=8, **TINY)
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path)
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(tmp_path)
    model = load(f"hf:{tmp_path}")
    assert model.methods[0].samples[0].kwargs["pixel_values"].abs().max() <= 1
    assert outputs(model)["logits"].shape == (1, 2)


def test_whisper_encoder_hears_a_wav_at_any_rate(tmp_path: Path) -> None:
    sizes = {f"{side}_{key}": 2 for side in ("encoder", "decoder") for key in ("layers", "attention_heads")}
    config = transformers.WhisperConfig(d_model=8, max_source_positions=50, **sizes)
    transformers.WhisperForConditionalGeneration(config).save_pretrained(tmp_path)
    transformers.WhisperFeatureExtractor(chunk_length=1).save_pretrained(tmp_path)
    (tmp_path / "clips").mkdir()
    for rate, channels in ((16000, 1), (44100, 2)):
        tone = (9000 * np.sin(2 * np.pi * 1000 * np.arange(rate) / rate)).astype("<i2")
        with wave.open(str(tmp_path / "clips" / f"{rate}.wav"), "wb") as file:
            file.setparams((channels, 2, rate, 0, "NONE", ""))
            file.writeframes(tone.repeat(channels).tobytes())
    model = load(f"hf:{tmp_path}", inputs=tmp_path / "clips")
    native, resampled = (sample.kwargs["input_features"][0, :, 50] for sample in model.methods[0].samples)
    assert torch.allclose(native, resampled, atol=0.01)
    assert outputs(model)["last_hidden_state"].shape == (1, 50, 8)
    assert_apart(load(f"hf:{tmp_path}"))


def test_noise_stands_in_for_missing_photos(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(stock, "photo_files", list)
    assert_apart(load("torchvision:squeezenet1_1", {"weights": None, "image_size": 32}))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("timm:resnet18.a1_in1", {}, "Did you mean `resnet18.a1_in1k`"),
        ("timm:resnet18", {"pretrained": False, "colour": 1}, "colour"),
        ("timm:resnet18", {"image_size": "big"}, "positive whole number"),
        ("torchvision:resnet17", {}, "Did you mean"),
        ("torchvision:resnet18", {"weights": "V9"}, "IMAGENET1K_V1"),
        ("torchvision:raft_small", {}, "factory of your own"),
    ],
)
def test_wrong_names_and_options(source: str, options: dict[str, Any], message: str) -> None:
    with pytest.raises(UserError, match=message):
        load(source, options)


def test_missing_library(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(UserError, match=r"needs the package timm.*`requires`"):
        load("timm:resnet18")


class Hub(BaseHTTPRequestHandler):
    """Knows no repository, and is overloaded for anything under /busy."""

    def do_HEAD(self) -> None:
        if self.path.startswith("/busy"):
            self.send_response(503)
        else:
            self.send_response(404)
            self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()

    do_GET = do_HEAD


@pytest.fixture(scope="module")
def addresses() -> Iterator[dict[str, str]]:
    with HTTPServer(("127.0.0.1", 0), Hub) as server, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        live = f"http://127.0.0.1:{server.server_port}"
        yield {"empty": live, "busy": f"{live}/busy", "down": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        server.shutdown()


@pytest.mark.parametrize(
    ("source", "hub", "error"),
    [
        ("hf:someone/model", "down", MachineError),
        ("hf:someone/model", "busy", MachineError),
        ("hf:someone/model", "empty", UserError),
        ("timm:test_vit.r160_in1k", "down", MachineError),
        ("timm:hf-hub:someone/model", "empty", UserError),
        ("torchvision:squeezenet1_1", "down", MachineError),
        ("torchvision:squeezenet1_1", "busy", MachineError),
    ],
)
def test_a_hub_that_is_down_is_no_fault_of_the_model(
    source: str,
    hub: str,
    error: type[Exception],
    addresses: dict[str, str],
    tmp_path: Path,
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    use_hub(addresses[hub], tmp_path, monkeypatch)
    with pytest.raises(error, match=source):
        load(source)


def test_a_private_checkpoint_with_no_tokenizer_loads_again_offline(tmp_path, monkeypatch):
    transformers.BertModel(transformers.BertConfig(vocab_size=32, **TINY)).save_pretrained(
        tmp_path / "served"
    )

    class PrivateHub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            if self.headers["Authorization"] != "Bearer ours":
                self.content = b""
                return self.send_error(401)
            file = tmp_path / "served" / self.path.rpartition("/")[2]
            self.content = file.read_bytes() if file.is_file() else b""
            self.send_response(200 if self.content else 404)
            found = {"ETag": digest(self.content)} if self.content else {"X-Error-Code": "EntryNotFound"}
            for name, value in {
                **found,
                "X-Repo-Commit": "1" * 40,
                "Content-Length": len(self.content),
            }.items():
                self.send_header(name, value)
            return self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.content)

    options = {"token": "ours", "cache_dir": str(tmp_path / "own"), "sequence_length": 4}
    with HTTPServer(("127.0.0.1", 0), PrivateHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        use_hub(f"http://127.0.0.1:{server.server_port}", tmp_path / "default", monkeypatch)
        online = outputs(load("hf:team/private", options))
        server.shutdown()
    assert not list((tmp_path / "default").glob("models--*"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert values_digest(outputs(load("hf:team/private", options)).values()) == values_digest(online.values())


def use_hub(address, cache, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("TORCH_HOME", str(cache))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr("transformers.utils.hub._hf_api", None)  # a client that remembers its endpoint
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(
        torchvision.models.SqueezeNet1_1_Weights.DEFAULT.value, "url", f"{address}/weights.pth"
    )
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # between the client's retries
