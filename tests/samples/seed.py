"""The seed that chooses each sample: `make test-samples SEED=3`."""

import os
import random


def sample(population, count):
    return random.Random(int(os.environ.get("ETDRIFT_SAMPLE_SEED") or 0)).sample(list(population), count)
