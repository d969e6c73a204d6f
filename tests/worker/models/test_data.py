from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from etdrift.errors import UserError
from etdrift.worker.models.model import Model
from tests.worker.models.project import Project

ONE = "Pair(), torch.zeros(1, 3)"
TWO = "Pair(), (torch.zeros(1, 3), torch.zeros(1, 1, dtype=torch.long))"
ROWS = np.arange(12, dtype=np.float32).reshape(4, 3)
IDS = np.arange(4).reshape(4, 1)


def save(path: Path, value: Any) -> Path:
    match path.suffix, value:
        case _, bytes():
            path.write_bytes(value)
        case ".npy", _:
            np.save(path, value)
        case ".npz", dict():
            np.savez(path, **value)
        case ".npz", _:
            np.savez(path, *value)
        case ".safetensors", _:
            save_file({name: torch.from_numpy(array) for name, array in value.items()}, path)
        case _:
            torch.save(value, path)
    return path


def column(model: Model, position: int = 0) -> list[Any]:
    return [sample.args[position].tolist() for sample in model.methods[0].samples]


@pytest.mark.parametrize(
    ("file", "value", "count"),
    [
        ("a.npy", ROWS[:1], 1),
        ("a.npy", ROWS[0], 1),
        ("a.npy", ROWS, 4),
        ("a.npy", ROWS[:, None], 4),
        ("a.npy", np.asfortranarray(ROWS.astype(">f8")), 4),
        ("a.npz", {"anything": ROWS}, 4),
        ("a.npz", list(ROWS), 4),
        ("a.safetensors", {"x": ROWS}, 4),
        ("a.pt", torch.from_numpy(ROWS), 4),
        ("a.pt", [(torch.from_numpy(row),) for row in ROWS], 4),
    ],
)
def test_one_sample_or_a_stack(project: Project, file: str, value: Any, count: int) -> None:
    model = project.returning(ONE, inputs=save(project.folder / file, value))
    assert column(model) == ROWS[:count, None].tolist()
    assert model.methods[0].samples[0].args[0].dtype == torch.float32


@pytest.mark.parametrize(
    ("file", "value"),
    [
        ("a.npz", {"y": IDS.astype(np.int32), "x": ROWS}),
        ("a.npz", [ROWS, IDS]),
        ("a.pt", (torch.from_numpy(ROWS), torch.from_numpy(IDS))),
        ("a.pt", [torch.from_numpy(ROWS), torch.from_numpy(IDS)]),
        ("a.pt", [{"y": torch.tensor(y), "x": torch.tensor(x)} for x, y in zip(ROWS, IDS, strict=True)]),
    ],
)
def test_several_inputs(project: Project, file: str, value: Any) -> None:
    model = project.returning(TWO, inputs=save(project.folder / file, value))
    assert (column(model, 0), column(model, 1)) == (ROWS[:, None].tolist(), IDS[:, None].tolist())


@pytest.mark.parametrize(
    ("result", "file", "value", "message"),
    [
        (ONE, "a.npy", ROWS.T, r"holds float32\[3, 4\], but the model takes x: float32\[1, 3\]"),
        (ONE, "a.npy", ROWS.astype(np.uint8), r"holds uint8\[4, 3\].*`preprocess`"),
        (ONE, "a.npy", ROWS.astype(np.int8), "io: int8"),
        (ONE, "a.npy", ROWS[:0], "holds no samples"),
        (ONE, "a.npy", np.array(["a"]), "where numbers belong"),
        (ONE, "a.npy", np.array([{}]), "only arrays of numbers"),
        (ONE, "a.npy", b"", "Cannot read"),
        (ONE, "a.npz", b"PK\x03\x04cut", "Cannot read"),
        (ONE, "a.safetensors", b"cut", "Cannot read"),
        (ONE, "a.pt", torch.nn.ReLU(), "only tensors"),
        (ONE, "a.npz", {"x": ROWS, "mask": ROWS}, "mask: float32"),
        (ONE, "a.npz", {"images": ROWS, "labels": IDS}, "in its array `labels`, holds int64"),
        (ONE, "a.png", b"", "preprocess: file.py:function"),
        (TWO, "a.npz", {"x": ROWS, "ids": IDS}, r"ids: int64\[4, 1\].*y: int64\[1, 1\]"),
        (TWO, "a.npz", {"x": ROWS, "y": IDS[:3]}, "4 of `x`, 3 of `y`"),
        (TWO, "a.npz", {"x": ROWS, "y": IDS / 2}, "holds float64"),
        ("Pair(), torch.zeros(3, 3)", "a.npy", ROWS, "do not divide into batches of 3"),
        ("Pair(), torch.zeros(1, 3, 4, 4)", "a.npy", np.zeros((2, 4, 4, 3)), "channels come last"),
    ],
)
def test_wrong_data_is_explained(project: Project, result: str, file: str, value: Any, message: str) -> None:
    with pytest.raises(UserError, match=message) as raised:
        project.returning(result, inputs=save(project.folder / file, value))
    assert file in str(raised.value)


@pytest.mark.parametrize("dim", ["Dim('n', max=3)", "Dim.AUTO(max=3)", "Dim('n', max=2) + 1"])
def test_only_calibration_may_pass_a_dynamic_bound(project: Project, dim: str) -> None:
    result = f"dict(module=Pair(), inputs=[torch.zeros(3, 3)], dynamic_shapes=({{0: torch.export.{dim}}},))"
    rows = save(project.folder / "a.npy", ROWS)
    assert len(project.returning(result, calibration=rows).methods[0].calibration) == 1
    with pytest.raises(UserError, match=r"float32\[4, 3\] as `x`, .* bounds its dimension 0 at 3"):
        project.returning(result, inputs=rows)


def test_layout_is_the_files_or_else_the_examples(project: Project) -> None:
    images = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    code = """
        def plain(): return Pair(), torch.zeros(1, 3, 4, 5)
        def last(): return Pair(), torch.zeros(1, 3, 4, 5).to(memory_format=torch.channels_last)
    """
    for name, file, value in (("plain", "a.pt", images), ("last", "a.npy", images.numpy())):
        tensor = (
            project.load(code, name, inputs=save(project.folder / file, value)).methods[0].samples[1].args[0]
        )
        assert tensor.dim_order() == (0, 2, 3, 1)
        assert torch.equal(tensor, images[1:])


def test_inputs_and_calibration_stay_apart(project: Project) -> None:
    result = "dict(module=Pair(), inputs=[torch.zeros(1, 3)], calibration=[torch.ones(1, 3)], labels=[0])"
    rows = save(project.folder / "a.npy", ROWS)
    tested = project.returning(result, inputs=rows)
    assert [sample.args[0].sum() for sample in tested.methods[0].calibration] == [3]
    assert tested.metric is None  # the factory's labels are not those of the file
    calibrated = project.returning(result, calibration=rows).methods[0]
    assert (len(calibrated.samples), len(calibrated.calibration)) == (1, 4)


def test_module_without_an_example_takes_each_file_as_it_is(project: Project) -> None:
    assert column(project.returning("Pair()", inputs=save(project.folder / "a.npz", [ROWS]))) == [
        ROWS.tolist()
    ]


def test_preprocess_sees_each_file_of_a_folder_in_order(project: Project) -> None:
    labels = project.write("photos/labels.txt", "0\n0\n")
    project.write("photos/.hidden", "")
    project.write("photos/README.md", "")
    for name, shade in (("b.png", 20), ("a.png", 10)):
        Image.new("L", (3, 1), shade).save(project.folder / "photos" / name)
    project.write(
        "prepare.py",
        """
        import numpy
        from PIL import Image
        def pixels(path):
            return numpy.asarray(Image.open(path))[0] / 10
        """,
    )
    model = project.returning(
        ONE, inputs=project.folder / "photos", preprocess=project.ref("prepare.py", "pixels"), labels=labels
    )
    assert column(model) == [[[1, 1, 1]], [[2, 2, 2]]]


def test_int8_samples_wait_beside_a_float_example(project: Project) -> None:
    inputs = save(project.folder / "a.npy", ROWS.astype(np.int8))
    method = project.returning(ONE, inputs=inputs, int8_io=True).methods[0]
    assert [sample.args[0].dtype for sample in method.int8_samples] == [torch.int8] * 4
    assert [sample.args[0].dtype for sample in (*method.samples, *method.calibration)] == [torch.float32] * 2


def test_a_folder_s_links_are_followed_and_a_broken_one_is_named(project, tmp_path):
    folder, elsewhere = project.folder / "samples", tmp_path / "elsewhere"
    folder.mkdir()
    elsewhere.mkdir()
    save(folder / "a.npy", ROWS[0])
    save(elsewhere / "b.npy", ROWS[1])
    (folder / "more").symlink_to(elsewhere)
    (elsewhere / "back").symlink_to(folder)
    assert column(project.returning(ONE, inputs=folder)) == ROWS[:2, None].tolist()
    (folder / "c.npy").symlink_to("not-fetched.npy")
    with pytest.raises(UserError, match=r"c\.npy is a link to not-fetched\.npy"):
        project.returning(ONE, inputs=folder)
