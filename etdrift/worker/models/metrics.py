"""Scores a model's outputs against labels."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from etdrift.errors import AmbiguousDataError, UserError
from etdrift.worker.models.labels import Labels
from etdrift.worker.models.model import Metric, Prediction
from etdrift.worker.models.samples import describe

Outputs = Sequence[Sequence[torch.Tensor]]

_IGNORED_LABEL = -100  # as in torch's cross entropy


def top1_accuracy(labels: Labels, sample_count: int, scores_output: int) -> Metric:
    """A sample may be a batch or a sequence: each row of scores has its label."""
    given = _class_indices(labels)
    _require_enough(labels, len(given), sample_count)

    def name(index: int) -> str:
        return labels.classes[index] if labels.classes else str(index)

    def predict(outputs: Outputs) -> list[Prediction]:
        scores = [sample[scores_output] for sample in outputs]
        classes = scores[0].shape[-1] if scores[0].dim() else 1
        rows = [
            (sample, position, row)
            for sample, each in enumerate(scores)
            for position, row in enumerate(each.reshape(-1, classes))
        ]
        if not labels.by_file and len(rows) != len(given):
            raise UserError(
                f"{labels.place()}There are {len(given)} labels, but {len(scores)} samples with an output of "
                f"{describe(scores[0])} make {len(rows)} predictions. "
                "Give each its label, or name a `metric`."
            )
        _require_every_folder(labels, [classes])
        _require_known(labels, given, classes)
        wanted = [given[sample] for sample, _, _ in rows] if labels.by_file else given
        # argmax takes NaN for the largest score, which would be right by luck.
        best = [None if row.isnan().any() else int(row.argmax()) for _, _, row in rows]
        return [
            Prediction(sample, position, name(label), None if index is None else name(index), index == label)
            for (sample, position, _), index, label in zip(rows, best, wanted, strict=True)
            if label != _IGNORED_LABEL
        ]

    return Metric(
        "top1", lambda outputs: float(np.mean([each.right for each in predict(outputs)])), predict, labels
    )


def user_metric(
    function: Callable[[Any, Any], Any], name: str, labels: Labels, sample_count: int, scores_output: int = 0
) -> Metric:
    values = labels.values
    if labels.is_list:  # a metric that zips would leave the last samples out, and say nothing
        _require_enough(labels, len(values), sample_count)

    def score(outputs: Outputs) -> float:
        shapes = [getattr(each, "shape", ()) for each in outputs[0]]
        # Scores may lie along any axis but the batch's, and one score tells two classes apart.
        _require_every_folder(labels, [size for shape in shapes for size in shape[1:] or shape if size > 1])
        if labels.is_list and labels.file and all(map(np.isscalar, values)):
            _require_a_fit(labels, outputs)
        try:
            value = function([sample[0] if len(sample) == 1 else tuple(sample) for sample in outputs], values)
        except Exception as error:
            raise UserError(f"Your metric `{name}` raised {error!r}. The log has the traceback.") from error
        try:
            return float(value)
        except (TypeError, ValueError, RuntimeError):
            raise UserError(
                f"The metric `{name}` returned {describe(value)}, where one number belongs."
            ) from None

    def predict(outputs: Outputs) -> list[Prediction]:
        """Only `classes` or a label for each file say that this is a classifier."""
        with suppress(UserError):
            if labels.classes or labels.by_file:
                return top1_accuracy(labels, sample_count, scores_output).predict(outputs)
        return []

    return Metric(name, score, predict, labels)


def _class_indices(labels: Labels) -> list[int]:
    indices, position = [], None
    try:
        for position, label in enumerate(labels.values):  # noqa: B007
            flat = torch.as_tensor(label).reshape(-1)
            if (flat != flat.long()).any():
                raise ValueError
            indices += flat.long().tolist()
    except (TypeError, ValueError, RuntimeError):
        indices = []
    if set(indices) <= {_IGNORED_LABEL}:
        raise UserError(
            f"{labels.place(position)}Top-1 accuracy needs a list of class indices as `labels`. "
            "For names, list the model's `classes`; for other labels, name a `metric`."
        )
    return indices


def _require_every_folder(labels: Labels, class_counts: Sequence[int]) -> None:
    """One folder too few or too many shifts the index of every class after it."""
    found = len(labels.classes)
    if labels.counts_folders and (found not in class_counts if class_counts else found < 2):
        raise AmbiguousDataError(
            f"{labels.place()}There are {found} class folders, and the model scores "
            f"{class_counts[-1] if class_counts else 2} classes, so their indices are ambiguous. "
            "List them all in `classes`, in the model's order."
        )


def _require_known(labels: Labels, indices: Sequence[int], count: int) -> None:
    if labels.classes and len(labels.classes) != count:
        raise UserError(
            f"{labels.place()}There are {len(labels.classes)} class names, and the model scores {count}. "
            "List them all in `classes`, in the model's order."
        )
    for position, index in enumerate(indices):
        if index != _IGNORED_LABEL and not 0 <= index < count:
            raise UserError(
                f"{labels.place(position)}The label {index} is not one of the model's classes, "
                f"0 to {count - 1}."
            )


def _require_enough(labels: Labels, label_count: int, sample_count: int) -> None:
    if label_count < sample_count:
        raise UserError(
            f"{labels.place()}There are {label_count} labels for {sample_count} samples. Give each one."
        )


def _require_a_fit(labels: Labels, outputs: Outputs) -> None:
    """One label too many, such as a title, would shift all the others."""
    columns = [[getattr(value, "shape", ()) for value in column] for column in zip(*outputs, strict=True)]
    counts = {
        sum(int(np.prod(shape[:rank])) for shape in shapes)
        for shapes in columns
        for rank in range(len(shapes[0]) + 1)
    }
    if len(labels.values) not in counts:
        raise UserError(
            f"{labels.place()}There are {len(labels.values)} labels for {len(outputs)} samples. "
            "Give one to each sample, or to each of its rows."
        )
