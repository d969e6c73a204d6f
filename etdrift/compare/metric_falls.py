"""How far a metric may fall by default: as far as chance explains on its samples, or by a small share."""

import math
from dataclasses import replace

from etdrift.results import Figures

# Quantization commonly costs one to three percent of top-1 accuracy, and a user who chose it knows that.
QUANTIZATION_SHARE = 0.05
# Two trainings of one model commonly differ by up to one percent.
_DRIFT_SHARE = 0.02
# Of two equally good models, one falls so far behind the other in one comparison of a hundred.
_STANDARD_ERRORS = 2.33
TOP1 = "top1"


def allowed_drift(before: Figures, after: Figures) -> float:
    """From an earlier run's runtime to this one's. It takes the earlier run's chance level."""
    assert before.metric_runtime is not None
    both = replace(
        after,
        metric_samples=min(filter(None, (before.metric_samples, after.metric_samples)), default=None),
        metric_chance=after.metric_chance if before.metric_chance is None else before.metric_chance,
    )
    return allowed_fall(before.metric_runtime, both)


def allowed_fall(score: float, figures: Figures, share: float = _DRIFT_SHARE) -> float:
    chance = figures.metric_chance
    if not math.isfinite(score) or (chance is not None and chance > score):
        return math.inf  # the model has nothing to lose, or lower is better
    # The limit squared, for each unit of one sample's variance. Both sides of the comparison have noise.
    noise = 2 * _STANDARD_ERRORS**2 / figures.metric_samples if figures.metric_samples else 0.0
    if figures.metric_name == TOP1 and 0 <= score <= 1:
        return max(share * score, _fall_of_a_proportion(score, noise))
    # A negated error is near zero when it is good, so its size says nothing. Its lead over chance does.
    scale = max(abs(score), 0.0 if chance is None else score - chance)
    # No variance is known, so this takes the largest that a figure between 0 and `scale` can have.
    return scale * max(share, math.sqrt(noise / 4))


def _fall_of_a_proportion(score: float, noise: float) -> float:
    """The z-test of two proportions, solved for the fall d: d^2 = noise * m * (1 - m), m = score - d / 2."""
    a, b, c = 1 + noise / 4, noise * (score - 0.5), noise * score * (1 - score)
    return (b + math.sqrt(b * b + 4 * a * c)) / (2 * a)
