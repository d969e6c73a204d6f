"""Scores a model's outputs against labels."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from etdrift.errors import UserError
from etdrift.worker.models.model import Metric
from etdrift.worker.models.samples import describe

Outputs = Sequence[Sequence[torch.Tensor]]

_IGNORED_LABEL = -100  # as in torch's cross entropy


def read_labels(path: Path) -> Any:
    try:
        match path.suffix.lower():
            case ".npy":
                return np.load(path, allow_pickle=False)
            case ".json":
                return json.loads(path.read_text(encoding="utf-8-sig"))
            case ".txt":
                lines = path.read_text(encoding="utf-8-sig").splitlines()
                return [_number_or_text(line.strip()) for line in lines if line.strip()]
    except (OSError, ValueError, EOFError) as error:
        raise UserError(f"Cannot read the labels in {path}: {error}") from None
    raise UserError(f"{path}: labels come from a .txt, .npy or .json file.")


def top1_accuracy(labels: Any, sample_count: int, scores_output: int) -> Metric:
    """A sample may be a batch or a sequence: each row of scores has its label."""
    try:
        wanted = torch.cat([torch.as_tensor(label).reshape(-1) for label in labels])
    except (TypeError, ValueError, RuntimeError):
        wanted = None
    if wanted is None or (wanted != wanted.long()).any() or (wanted == _IGNORED_LABEL).all():
        raise UserError(
            "Top-1 accuracy needs a list of class indices as `labels`. For other labels, name a `metric`."
        )
    _require_enough(len(wanted), sample_count)
    counted = wanted != _IGNORED_LABEL

    def score(outputs: Outputs) -> float:
        scores = [sample[scores_output] for sample in outputs]
        classes = scores[0].shape[-1] if scores[0].dim() else 1
        predicted = torch.cat([rows.argmax(-1).reshape(-1) for rows in scores])
        if len(predicted) != len(wanted):
            raise UserError(
                f"There are {len(wanted)} labels, but {len(scores)} samples with an output of "
                f"{describe(scores[0])} make {len(predicted)} predictions. "
                "Give each its label, or name a `metric`."
            )
        if len(strays := wanted[counted & ((wanted < 0) | (wanted >= classes))]):
            raise UserError(
                f"The label {int(strays[0])} is not one of the model's classes, 0 to {classes - 1}."
            )
        # argmax takes NaN for the largest score, which would be right by luck.
        valid = torch.cat([~rows.isnan().any(-1).reshape(-1) for rows in scores])
        return float(((predicted == wanted) & valid)[counted].double().mean())

    return Metric("top1", score)


def user_metric(function: Callable[[Any, Any], Any], name: str, labels: Any, sample_count: int) -> Metric:
    # A metric that zips would leave the last samples out, and say nothing.
    if isinstance(labels, list | tuple) or (isinstance(labels, np.ndarray | torch.Tensor) and labels.ndim):
        _require_enough(len(labels), sample_count)

    def score(outputs: Outputs) -> float:
        try:
            value = function([sample[0] if len(sample) == 1 else tuple(sample) for sample in outputs], labels)
        except Exception as error:
            raise UserError(f"Your metric `{name}` raised {error!r}. The log has the traceback.") from error
        try:
            return float(value)
        except (TypeError, ValueError, RuntimeError):
            raise UserError(
                f"The metric `{name}` returned {describe(value)}, where one number belongs."
            ) from None

    return Metric(name, score)


def _require_enough(label_count: int, sample_count: int) -> None:
    if label_count < sample_count:
        raise UserError(f"There are {label_count} labels for {sample_count} samples. Give each sample one.")


def _number_or_text(line: str) -> int | float | str:
    for number in (int, float):
        try:
            return number(line)
        except ValueError:
            continue
    return line
