"""`verify` tests the code that is in memory, and leaves the caller's random numbers alone."""

import importlib
import subprocess
import sys
import threading
from functools import partial
from unittest import mock

import pytest
import torch
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from torch import nn

import etdrift
from etdrift.case import ToolchainSpec
from etdrift.library.pickling import pickle_to
from etdrift.pipeline.workers import lasting_workers
from etdrift.protocol import Service

pytestmark = pytest.mark.thorough

FILES = {
    "kept/__init__.py": "",
    "kept/settings.py": "OFFSET = 1.0\nLATE = 1.0\n",
    "kept/net.py": """
import dataclasses, enum, functools, threading, torch
from . import settings

GAIN, CACHED, IN_OPERATOR, TABLE, LOCK = 2.0, 1.0, 1.0, {"bias": 0.0}, threading.Lock()

class Mode(enum.Enum):
    FAST = 1

@dataclasses.dataclass
class Scores:
    values: torch.Tensor
    extra: list = dataclasses.field(default_factory=list)

torch.export.register_dataclass(Scores, serialized_type_name=f"kept.Scores{id(Scores)}")

@torch.library.custom_op("kept::scaled", mutates_args=())
def scaled(x: torch.Tensor) -> torch.Tensor:
    return x * IN_OPERATOR

@functools.lru_cache(maxsize=0)
def cached():
    return CACHED

def helper(x, power=1):
    from .settings import LATE
    return x**power * LATE

class Base(torch.nn.Module):
    def shift(self, x):
        return x + TABLE["bias"] + settings.OFFSET

class Net(Base):
    scale = 1.0

    def __init__(self):
        super().__init__()
        self.act, self.mode = torch.nn.GELU(), Mode.FAST

    @torch.no_grad()
    def forward(self, x):
        assert self.mode is Mode.FAST
        with LOCK:
            scores = Scores(self.act(self.shift(helper(x))) * GAIN * self.scale * cached())
        assert scores.extra == [] and type(scores) in torch.utils._pytree.SUPPORTED_NODES
        return scaled(scores.values)
""",
    "site-packages/kept_vendor.py": """
import torch

FACTOR = 1.0

def rotate(x):
    return x

class Block(torch.nn.Module):
    def forward(self, x):
        return rotate(x) * FACTOR
""",
}
X = torch.tensor([0.5, 2.0])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("memory")
    for name, text in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    with mock.patch.object(sys, "path", [str(folder), str(folder / "site-packages"), *sys.path]):
        yield folder


@pytest.fixture
def net(folder):
    yield importlib.import_module("kept.net")
    (folder / "kept/net.py").write_text(FILES["kept/net.py"])


@pytest.fixture
def module(net):
    return nn.Sequential(net.Net(), importlib.import_module("kept_vendor").Block())


def in_a_worker(module, folder):
    pickle_to(path := folder / "model.pickle", (module, X), "model")
    code = (
        f"__import__('sys').path.extend({sys.path!r}) or "
        f"(lambda module, x: module(x))(*__import__('pickle').load(open({str(path)!r}, 'rb'))[1])"
    )
    workers = lasting_workers()
    with workers.pool.child(workers.toolchain(ToolchainSpec())) as child:
        return child.open(Service("builtins:eval"), 60, code).tolist()


PATCHES = {
    "kept.net.GAIN": 3.0,
    "kept.net.CACHED": 3.0,
    "kept.net.IN_OPERATOR": 3.0,
    "kept.net.TABLE": {"bias": 3.0},
    "kept.settings.OFFSET": 3.0,
    "kept.settings.LATE": 3.0,
    "kept.net.helper": torch.sin,
    "kept.net.helper.__defaults__": (3,),
    "kept.net.Net.scale": 3.0,
    "kept.net.Net.forward": lambda self, x: -x,
    "kept.net.Base.shift": lambda self, x: -x,
    "kept_vendor.FACTOR": 3.0,
    "kept_vendor.rotate": torch.cos,
    "kept_vendor.Block.forward": lambda self, x: -x,
    "torch.nn.GELU.forward": lambda self, x: -x,
    "torch.nn.functional.gelu": lambda x, approximate: -x,
}


@pytest.mark.parametrize("name", PATCHES)
def test_a_worker_has_the_caller_s_patch(module, folder, monkeypatch, name):
    before = module(X).tolist()
    monkeypatch.setattr(name, PATCHES[name])
    assert in_a_worker(module, folder) == module(X).tolist() != before


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("* GAIN", "/ GAIN"),
        ("x**power", "x + power"),
        ("    scale = 1.0", "    scale = 5.0\n    def shift(self, x):\n        return x"),
        ("Net(Base)", "Net(torch.nn.Module)"),
        ("class Net", "class Renamed"),
    ],
)
def test_an_edit_that_was_not_imported_does_not_count(module, folder, old, new):
    assert old in FILES["kept/net.py"]
    (folder / "kept/net.py").write_text(FILES["kept/net.py"].replace(old, new))
    assert in_a_worker(module, folder) == module(X).tolist()


def test_a_file_that_is_broken_now_is_not_needed(net, folder):
    (folder / "kept/net.py").write_text("def half(")
    module = net.Base()
    module.forward = module.shift
    assert in_a_worker(module, folder) == module(X).tolist()


def test_a_patch_that_cannot_be_sent_is_an_error_if_it_is_used(module, net, folder, monkeypatch):
    monkeypatch.setattr(net, "values", threading.Lock(), raising=False)
    assert in_a_worker(module, folder) == module(X).tolist()
    monkeypatch.setattr(net, "helper", partial(lambda lock, x: x, threading.Lock()))
    with pytest.raises(etdrift.EtdriftError, match=r"cannot send `kept\.net\.helper`, a partial"):
        in_a_worker(module, folder)


def test_verify_builds_the_patched_class(net, monkeypatch):
    monkeypatch.setattr(net.Base, "forward", lambda self, x: self.shift(x).sin(), raising=False)
    monkeypatch.setattr(net.settings, "OFFSET", 7.0)
    result = etdrift.verify(net.Base(), X, targets="portable", checks="layers")
    result.raise_for_failures()
    torch.testing.assert_close(result.tensors(result.layers["layer"][-1].as_py()).actual, (X + 7).sin())


def test_an_export_pass_arrives_with_its_own_attributes():
    class Swap(ExportPass):
        def call_operator(self, op, *arguments):
            return super().call_operator(self.replacement, *arguments)

    (swap := Swap()).replacement = ops.edge.aten.sigmoid.default
    result = etdrift.verify(nn.Tanh(), X, targets="portable", checks="layers", passes=[swap, ExportPass])
    torch.testing.assert_close(result.tensors().actual, X.sigmoid())


@pytest.mark.journeys
def test_verify_moves_no_random_generator(tmp_path):
    script = """
import pickle, random, numpy, torch
def states():
    return pickle.dumps((random.getstate(), numpy.random.get_state(), torch.get_rng_state().tolist()))
x = torch.ones(1, 2)
module, batches = torch.nn.Linear(2, 2), torch.utils.data.DataLoader([(x[0],)], shuffle=True)
drawn = ((x * numpy.random.rand() * random.random(),) for _ in range(1))
before = states()
import etdrift
result = etdrift.verify(module, x, calibration=batches, inputs=drawn, targets="portable", checks="outputs")
print(result.ok, bool(str(result)), states() == before)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "True True True\n", done.stderr
