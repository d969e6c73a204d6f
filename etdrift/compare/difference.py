"""The figures of a comparison. Free of NumPy, so that the commands that read history start quickly."""

import math
from dataclasses import dataclass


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
