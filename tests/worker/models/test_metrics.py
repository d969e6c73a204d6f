import math
from pathlib import Path

import numpy as np
import pytest
import torch

from etdrift.errors import UserError
from etdrift.worker.models.labels import Labels, read_labels
from etdrift.worker.models.metrics import top1_accuracy, user_metric
from tests.worker.models.project import Project

SCORES = [[row[None]] for row in torch.eye(4)]


def test_label_files(tmp_path: Path) -> None:
    (tmp_path / "a.txt").write_bytes(b"\xef\xbb\xbf0\r\n1\r\n2\r\n0\r\n\r\n")
    (tmp_path / "a.json").write_text("[0, 1, 2, 0]")
    np.save(tmp_path / "a.npy", [0, 1, 2, 0])
    assert [top1_accuracy(read_labels(path), 4, 0).score(SCORES) for path in tmp_path.iterdir()] == [0.75] * 3


def test_each_row_of_a_batch_counts_unless_ignored() -> None:
    assert top1_accuracy(Labels([[0, 1, -100, 0]]), 1, 1).score([[torch.ones(1), torch.eye(4)]]) == 2 / 3


def test_nan_is_never_right() -> None:
    assert top1_accuracy(Labels([0]), 1, 0).score([[torch.full((1, 4), math.nan)]]) == 0


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 1], "2 labels for 4 samples"),
        ([0] * 5, "5 labels, but 4 samples"),
        ([1, 2, 3, 4], "label 4 is not one of the model's classes, 0 to 3"),
        (["cat"] * 4, "class indices"),
        ([0.5] * 4, "class indices"),
        ([-100] * 4, "class indices"),
    ],
)
def test_wrong_labels_are_explained(labels: list[object], message: str) -> None:
    with pytest.raises(UserError, match=message):
        top1_accuracy(Labels(labels), 4, 0).score(SCORES)


def test_the_users_metric_gets_outputs_and_labels(project: Project) -> None:
    project.write("scores.py", "def closeness(outputs, labels):\n    return outputs[1].argmax() + labels[1]")
    model = project.returning(
        "Pair(), torch.ones(4)",
        labels=project.write("labels.txt", "0.25\n0.5\n0\n0"),
        metric=project.ref("scores.py", "closeness"),
    )
    assert model.metric is not None
    assert (model.metric.name, model.metric.score(SCORES)) == ("closeness", 1.5)


def test_a_metric_gives_one_number() -> None:
    with pytest.raises(UserError, match=r"returned float32\[1, 4\]"):
        user_metric(lambda outputs, labels: outputs[0], "first", Labels(None), 4).score(SCORES)


def test_a_metric_that_raises_or_lacks_labels_is_named() -> None:
    with pytest.raises(UserError, match="Your metric `ratio` raised ZeroDivisionError"):
        user_metric(lambda outputs, labels: 1 / 0, "ratio", Labels(None), 4).score(SCORES)
    with pytest.raises(UserError, match="3 labels for 4 samples"):
        user_metric(max, "best", Labels(["up", "down", "up"]), 4)
