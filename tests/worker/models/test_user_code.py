import pickle
import sys
from pathlib import Path
from types import ModuleType

import pytest
import torch

from etdrift.case import CodeRef
from etdrift.errors import UserError
from etdrift.worker.models.user_code import code_digest, resolve
from tests.worker.models.project import fresh_project

FILES = {
    "nets.py": '''
import functools
import torch
from torch import relu as act
import helpers
from parts.blocks import Block

WIDTH = 4
UNUSED = 1
x = "not the local x"
SETTINGS = {"gain": 1}
SETTINGS["bias"] = 2

def unrelated():
    return UNUSED

class Net(torch.nn.Module):
    """A network."""
    def forward(self, x):
        # a comment
        return act(x) * helpers.scale(WIDTH) + SETTINGS["bias"]

def make():
    from lazy import depth
    return Net(), Block(depth), f"{WIDTH:>{depth}}"

class Fold:
    def __init__(self, factor):
        self.factor = factor

instance = Fold(0.5)
bound = functools.partial(helpers.scale, 7)
anonymous = lambda: WIDTH + 10

if __name__ == "__main__":
    WIDTH = 99
''',
    "helpers.py": "def scale(n):\n    return n * 3\n\ndef spare():\n    return 5\n",
    "lazy.py": "depth = 6\n",
    "parts/__init__.py": "",
    "parts/blocks.py": "from .sizes import STEP\n\ndef Block(n):\n    return n * STEP\n",
    "parts/sizes.py": "STEP = 8\n",
}


def digest_after(folder: Path, name: str, old: str = "", new: str = "") -> str:
    assert any(old in text for text in FILES.values())
    with fresh_project(folder) as project:
        for file, text in FILES.items():
            project.write(file, text.replace(old, new))
        return code_digest(project.resolve("nets.py", name))


@pytest.mark.parametrize(
    ("name", "old", "new", "changes"),
    [
        ("make", "WIDTH = 4", "WIDTH = 5", True),
        ("make", "act(x) *", "act(x) /", True),
        ("make", "relu as act", "tanh as act", True),
        ("make", "n * 3", "n * 4", True),
        ("make", "STEP = 8", "STEP = 9", True),
        ("make", "depth = 6", "depth = 7", True),
        ("make", '["bias"] = 2', '["bias"] = 0', True),
        ("instance", "0.5", "0.25", True),
        ("instance", "= factor", "= -factor", True),
        ("bound", "scale, 7", "scale, 8", True),
        ("bound", "n * 3", "n * 4", True),
        ("anonymous", "WIDTH = 4", "WIDTH = 5", True),
        ("make", "UNUSED = 1", "UNUSED = 2", False),
        ("make", "return 5", "return 6", False),
        ("make", "not the local x", "still not", False),
        ("make", "a comment", "another", False),
        ("make", "A network.", "The network.", False),
        ("make", "WIDTH = 4", "\n\nWIDTH = (\n  4\n)", False),
        ("make", "WIDTH = 99", "WIDTH = 98", False),
        ("anonymous", "n * 3", "n * 4", False),
    ],
)
def test_digest_follows_what_the_object_reaches(
    tmp_path: Path, name: str, old: str, new: str, changes: bool
) -> None:
    assert (digest_after(tmp_path / "a", name) != digest_after(tmp_path / "b", name, old, new)) == changes


def test_digest_is_a_stored_format(tmp_path: Path) -> None:
    """If this changes, with etdrift or with Python, every user's series start anew."""
    assert digest_after(tmp_path, "make").startswith("255cafa81998bc9b")


def test_installed_code_is_no_part_of_a_digest() -> None:
    assert (
        code_digest(torch.nn.Linear(2, 2), torch.nn.functional.relu, pickle.loads, resolve) == code_digest()
    )


def test_file_neither_shadows_nor_is_shadowed(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    other = ModuleType("models")
    monkeypatch.setitem(sys.modules, "models", other)
    with fresh_project(tmp_path) as project:
        project.write("a b/models.py", "def which():\n    return 'a'")
        project.write("b/models.py", "def which():\n    return 'b'")
        first, second = (project.resolve(f"{folder}/models.py", "which") for folder in ("a b", "b"))
    assert (first(), second()) == ("a", "b")
    assert first.__module__ == "etdrift_user_models"
    assert sys.modules["models"] is other


@pytest.mark.parametrize("order", [("shapes", "recipe"), ("recipe", "shapes")])
def test_siblings_share_classes_that_pickle(tmp_path: Path, order: tuple[str, str]) -> None:
    with fresh_project(tmp_path) as project:
        project.write(
            "shapes.py",
            """
            from __future__ import annotations
            import dataclasses

            @dataclasses.dataclass
            class Box:
                side: int
            """,
        )
        project.write("recipe.py", "from shapes import Box")
        first, second = (project.resolve(f"{stem}.py", "Box") for stem in order)
        assert first is second
        assert pickle.loads(pickle.dumps(first(3))) == first(3)


def test_file_in_a_package_has_relative_imports(tmp_path: Path) -> None:
    with fresh_project(tmp_path) as project:
        for file, text in FILES.items():
            project.write(f"src/{file}", text)
        assert project.resolve("src/parts/blocks.py", "Block")(2) == 16


def test_missing_names_are_explained_and_the_users_own_errors_pass(tmp_path: Path) -> None:
    with fresh_project(tmp_path) as project:
        project.write("towers.py", "def tower(): ...")
        project.write("broken.py", "import not_installed_anywhere")
        assert resolve(CodeRef("towers", "tower"), tmp_path).__name__ == "tower"
        with pytest.raises(UserError, match="Did you mean `tower`"):
            project.resolve("towers.py", "towr")
        with pytest.raises(UserError, match=r"no module `absent\.nets`"):
            resolve(CodeRef("absent.nets", "tower"), tmp_path)
        with pytest.raises(ModuleNotFoundError, match="not_installed_anywhere"):
            resolve(CodeRef("broken", "tower"), tmp_path)
