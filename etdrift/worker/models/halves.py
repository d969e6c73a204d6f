"""Splits a model's samples in two, so that advice can be judged on samples that it did not search on."""

import random
from dataclasses import replace

from etdrift.compare.sensitivity import LEAST_SAMPLES_TO_SPLIT
from etdrift.worker.models.labels import Labels
from etdrift.worker.models.model import ModelMethod


def half_of(method: ModelMethod, labels: Labels, half: int) -> tuple[ModelMethod, Labels] | None:
    """`half` is 0 or 1. None if there are too few samples, or if it is unknown which labels each has."""
    count, values = len(method.samples), labels.values
    if count < LEAST_SAMPLES_TO_SPLIT or not (labels.is_list or values is None):
        return None
    rows, rest = divmod(len(values), count) if labels.is_list else (0, 0)  # a sample may be a batch
    if rest or (rows > 1 and method.dynamic_shapes):
        return None
    # Shuffled, since samples are often sorted by class, or cycle through the classes.
    chosen = sorted(random.Random(0).sample(range(count), count)[half::2])
    places = [sample * rows + row for sample in chosen for row in range(rows)]
    if labels.is_list:
        picked = [values[at] for at in places] if isinstance(values, list | tuple) else values[places]
        labels = replace(
            labels, values=picked, lines=tuple(labels.lines[at] for at in places if labels.lines)
        )
    samples = tuple(method.samples[at] for at in chosen)
    return replace(
        method, samples=samples, files=tuple(method.files[at] for at in chosen if method.files)
    ), labels
