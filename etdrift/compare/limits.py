"""An error's figures, and the default limits on them. docs/matching.md has the measurements behind those.

It imports no NumPy, so that the commands that read history start quickly.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from etdrift.case import Tolerances
from etdrift.results import Figures

# One layer alone. Healthy float32 layers stay above 115 dB and a wrong GELU variant gives 74;
# healthy float16 layers stay above 58 dB; bfloat16 has three bits fewer, which is 18 dB.
LOCAL_SQNR_DB = {"float64": 90.0, "float32": 90.0, "float16": 50.0, "bfloat16": 32.0}
# A whole model, where there are no taps. Healthy float32 models stay above 85 dB.
OUTPUT_SQNR_DB = {"float64": 80.0, "float32": 80.0, "float16": 35.0, "bfloat16": 17.0}
# A quantizer's rewrites of the float graph. A smaller error is lost under the noise of 8-bit weights.
REWRITE_SQNR_DB = dict.fromkeys(("float64", "float32"), 60.0) | {"float16": 35.0, "bfloat16": 17.0}
# No message offers a tolerance under these, which would hide gross faults too.
_TOLERABLE_DB = {"float64": 70.0, "float32": 70.0}
_OTHERS_TOLERABLE_DB = 30.0
# Two right implementations may round a tie in opposite ways.
LOCAL_STEPS = 1.0
# The most that a 16-bit layer gets: a quarter of an 8-bit step. `layers.rounding` narrows it by operator.
LOCAL_STEPS_INT16 = 64.0
# Without taps, the backend and the reference are two draws of the same quantization noise, which
# differ by 3 dB more than either does from eager. The other 3 dB are for chance.
QUANTIZATION_MARGIN_DB = 6.0
# Under this, agreement with the reference shows nothing: an output of zeros has 0 dB.
MEANINGFUL_SQNR_DB = 6.0
# Under this, a tenth of an output's power is noise, and a summary says so beside the pass.
USABLE_SQNR_DB = 10.0
# Rounding error grows with the number of terms that a kernel adds up one after another.
SHORT_REDUCTION = 2048
# A float16 layer that sums in float32 stays above this, so one below it has lost by its sum.
HALF_LOSS_DB = 58.0

# Below the smallest normal number, kernels may flush to zero.
_SMALLEST_NORMAL = {"float64": 2.3e-308, "float32": 1.2e-38, "float16": 6.2e-5, "bfloat16": 1.2e-38}
# float16 kernels keep their subnormal numbers, whose spacing is 2**-24.
_FLUSH_NOISE = _SMALLEST_NORMAL | {"float16": 2.0**-23}
# Dequantized values carry float32 rounding of their own.
_STEP_ROUNDING = 0.02
# Quantization commonly costs one to three percent of top-1 accuracy, and a user who chose it knows that.
QUANTIZATION_SHARE = 0.05
# Two trainings of one model commonly differ by up to one percent.
_DRIFT_SHARE = 0.02
# Of two equally good models, one falls so far behind the other in one comparison of a hundred.
_STANDARD_ERRORS = 2.33
TOP1 = "top1"


@dataclass(frozen=True)
class Difference:
    signal: float  # RMS of the reference's ordinary values
    noise: float  # RMS of their error
    max_abs_err: float
    unmatched: int = 0  # elements where only one side is a NaN, an infinity or a mask value

    def sqnr_db(self, least_signal: float = 0.0) -> float:
        if self.unmatched:
            return -math.inf
        return decibels(max(self.signal, least_signal), self.noise)


def decibels(signal: float, noise: float) -> float:
    if noise == 0:
        return math.inf
    return 20 * (math.log10(signal) - math.log10(noise)) if signal else -math.inf


def noise_power(sqnr_db: float) -> float:
    """Relative to the signal's."""
    return float(10 ** min(-sqnr_db / 10, 30))


@dataclass(frozen=True)
class Conditioning:
    """What the reference run found out about how much rounding error a right result may have."""

    reduction: int = 1  # terms in the longest sum
    slack: float = 0.0  # RMS by which the result moves with the direction of rounding ties
    half_terms: int = 0  # terms added up in float16, on the longest path to the result
    half_noise: float = 0.0  # the power that this may have added, relative to the result's
    layers: int = 1  # how many are judged as one, since the taps between them were left out


@dataclass(frozen=True)
class Flaw:
    """An error that is within the whole tensor's limit, but that rounding cannot explain."""

    text: str
    value: float
    limit: float
    unit: str  # dB, share or steps
    tolerance: float  # of the whole tensor, in dB or steps, that would have passed it


@dataclass(frozen=True)
class Score:
    """A tensor's error beside its limit: in steps when it is quantized, else in dB."""

    sqnr_db: float
    limit_db: float | None = None
    steps: float | None = None
    limit_steps: float | None = None
    flaw: Flaw | None = None
    eager_db: float | None = None  # when float64 is the reference: eager's own SQNR against it
    tolerable_db: float = _OTHERS_TOLERABLE_DB

    @property
    def margin(self) -> float:
        """Negative when over the limit. Orders the scores of one tensor. Of two limits, either will do."""
        margins = []
        if self.steps is not None and self.limit_steps is not None:
            margins.append(self.limit_steps - self.steps)
        if self.limit_db is not None:
            margins.append(self.sqnr_db if math.isinf(self.sqnr_db) else self.sqnr_db - self.limit_db)
        return max(margins, default=math.inf)

    @property
    def meaningful(self) -> bool:
        """False when it passed only by a limit that noise would pass too."""
        within_steps = self.steps is not None and self.steps <= (self.limit_steps or 0)
        return within_steps or not self.passed or self.sqnr_db >= MEANINGFUL_SQNR_DB

    @property
    def passed(self) -> bool:
        return self.margin >= 0 and not self.flaw


def for_layer(tolerances: Tolerances, layer: str) -> Tolerances:
    """A pattern also covers the layers inside the module that it names."""
    for entry in tolerances.layers:
        if fnmatchcase(layer, entry.pattern) or fnmatchcase(layer, f"{entry.pattern}.*"):
            if entry.local_sqnr_db is not None:
                tolerances = replace(tolerances, local_sqnr_db=entry.local_sqnr_db)
            if entry.local_steps is not None:
                tolerances = replace(tolerances, local_steps=entry.local_steps)
    return tolerances


@dataclass(frozen=True)
class FloatRule:
    """How a tensor that is not quantized is judged. Integers and booleans must be equal."""

    dtype: str
    defaults: Mapping[str, float]
    limit: float | None = None  # the user's
    conditioning: Conditioning = Conditioning()

    @property
    def is_float(self) -> bool:
        return self.dtype in self.defaults

    @property
    def stricter_by(self) -> float:
        """How many dB the user's limit is above the default."""
        return 0.0 if self.limit is None else max(0.0, self.limit - self.defaults[self.dtype])

    def signal(self, error: Difference) -> float:
        return max(error.signal, _SMALLEST_NORMAL[self.dtype])

    def score(self, error: Difference) -> Score:
        if not self.is_float:
            return Score(error.sqnr_db(), limit_db=math.inf)
        signal = self.signal(error)
        limit = self._default_limit(signal) if self.limit is None else self.limit
        tolerable = _TOLERABLE_DB.get(self.dtype, _OTHERS_TOLERABLE_DB)
        return Score(error.sqnr_db(signal), limit_db=limit, tolerable_db=tolerable)

    def _default_limit(self, signal: float) -> float:
        known, default = self.conditioning, self.defaults[self.dtype]
        limit = max(default - 10 * math.log10(known.layers), min(default, OUTPUT_SQNR_DB[self.dtype]))
        limit -= 10 * math.log10(max(1, known.reduction / SHORT_REDUCTION))
        if known.half_noise:
            limit = min(limit, -10 * math.log10(known.half_noise))
        return min(limit, decibels(signal, max(2 * known.slack, _FLUSH_NOISE[self.dtype])))


def score_steps(
    error: Difference, dtype: str, step: float, tolerances: Tolerances, own_limit: float | None = None
) -> Score:
    """Judges what one quantized layer added. It is compared dequantized, and `step` is its scale."""
    default = LOCAL_STEPS if dtype in ("int8", "uint8") else LOCAL_STEPS_INT16
    limit = next(each for each in (tolerances.local_steps, own_limit, default) if each is not None)
    count = error.max_abs_err / step
    whole = math.isfinite(count) and abs(count - round(count)) < _STEP_ROUNDING
    return Score(error.sqnr_db(), steps=float(round(count)) if whole else count, limit_steps=limit)


def score_quantized_output(
    error: Difference, dtype: str, step: float | None, quantization_db: float, tolerances: Tolerances
) -> Score:
    """Judges a whole quantized model, relative to what quantization itself lost."""
    limit = tolerances.output_sqnr_db
    if limit is None:
        limit = min(quantization_db - QUANTIZATION_MARGIN_DB, OUTPUT_SQNR_DB["float32"])
    if step is None:
        return Score(error.sqnr_db(), limit)
    return replace(score_steps(error, dtype, step, tolerances), limit_db=limit)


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
    """How far a metric may fall by default: as far as chance explains on its samples, or by `share`."""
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
