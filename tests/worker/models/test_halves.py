import numpy as np
import pytest

from etdrift.worker.models.halves import half_of
from etdrift.worker.models.labels import Labels
from etdrift.worker.models.model import ModelMethod, Sample


def method(count):
    return ModelMethod("forward", tuple(Sample((each,)) for each in range(count)), ())


@pytest.mark.parametrize(("rows", "kind"), [(1, list), (3, np.array)])
def test_the_halves_share_no_sample_and_each_keeps_its_labels(rows, kind):
    labels = Labels(kind([sample for sample in range(41) for _ in range(rows)]))
    seen = []
    for half in (0, 1):
        kept, its_labels = half_of(method(41), labels, half)
        seen += (samples := [each.args[0] for each in kept.samples])
        assert list(its_labels.values) == [each for each in samples for _ in range(rows)]
    assert sorted(seen) == list(range(41))


@pytest.mark.parametrize(("count", "values"), [(39, None), (40, list(range(41))), (40, {"boxes": []})])
def test_too_few_samples_or_unclear_labels_are_not_split(count, values):
    assert half_of(method(count), Labels(values), 0) is None
