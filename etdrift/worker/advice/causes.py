"""Says why a rounding costs so much, where the tensor itself shows it."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from etdrift.worker.graphs import QuantParams

_OUTLIER = 8  # times the median channel's range, which leaves that channel 5 bits of 8
_UNLIKE = 2.5  # times the spread


class TensorProfile:
    """One tensor's float values, over the samples."""

    def __init__(self, qparams: QuantParams | None, axes: Sequence[int]) -> None:
        """`axes` are those that may hold its channels."""
        self._qparams, self._axes = qparams, axes
        self._peaks: dict[int, torch.Tensor] = {}
        self._count = self._clipped = 0
        self._clipping_noise = self._largest = 0.0

    def add(self, values: torch.Tensor) -> None:
        values = values.float().nan_to_num(posinf=0, neginf=0)
        for axis in self._axes if values.dim() > 1 and values.numel() else ():
            peaks = values.abs().movedim(axis, 0).flatten(1).amax(1)
            earlier = self._peaks.get(axis, peaks)
            self._peaks[axis] = torch.maximum(peaks, earlier) if earlier.shape == peaks.shape else earlier
        if self._qparams and values.numel():
            excess = (values - self._qparams.held(values)).abs()
            self._count += values.numel()
            self._clipped += int((excess > self._qparams.scale).sum())
            self._clipping_noise += float(excess.square().sum())
            self._largest = max(self._largest, float(values.abs().max()))

    def cause(self) -> str | None:
        return "; ".join((*self._clipping(), *self._outliers())) or None

    def _clipping(self) -> Iterator[str]:
        qparams = self._qparams
        if qparams and self._clipping_noise > self._count * qparams.scale**2 / 12:  # more than rounding adds
            low, high = (
                (each - qparams.zero_point) * qparams.scale for each in (qparams.lowest, qparams.highest)
            )
            yield (
                f"clipping: {self._clipped / self._count:.2%} of its values lie outside the calibrated "
                f"[{low:.3g}, {high:.3g}], at sizes up to {self._largest:.3g}"
            )

    def _outliers(self) -> Iterator[str]:
        def excess(peaks: torch.Tensor) -> float:
            alive = peaks[peaks > 0]
            return float(alive.max() / alive.median()) if len(alive) > 2 else 0.0

        peaks = max(self._peaks.values(), key=excess, default=None)
        if peaks is not None and (ratio := excess(peaks)) >= _OUTLIER:
            typical = peaks.max() / ratio
            found = [at for at in peaks.argsort(descending=True).tolist() if peaks[at] >= _OUTLIER * typical]
            others = f", as do {len(found) - 1} more" if found[1:] else ""
            yield (
                f"an outlier channel: {found[0]} reaches {float(peaks.max()):.3g}, {ratio:.0f} times "
                f"the median channel's {float(typical):.3g}{others}"
            )


def unlike_calibration(
    names: Sequence[str], samples: Sequence[Sequence[Any]], calibration: Sequence[Sequence[Any]]
) -> Iterator[str]:
    """Both have each sample's flat inputs."""
    for position, name in enumerate(names):
        if not (
            isinstance(first := samples[0][position], torch.Tensor)
            and first.is_floating_point()
            and first.numel()
        ):
            continue
        tested, calibrated = (
            torch.cat([each[position].flatten().float() for each in data]) for data in (samples, calibration)
        )
        spreads = sorted(float(each.std(correction=0)) for each in (tested, calibrated))
        shift = abs(float(tested.mean() - calibrated.mean()))
        if spreads[1] > _UNLIKE * spreads[0] or shift > spreads[1]:
            yield (
                f"the calibration data are unlike the inputs: `{name}` has {_described(calibrated)} there, "
                f"and {_described(tested)} in the inputs. Calibrate on data like the inputs first"
            )


def _described(values: torch.Tensor) -> str:
    return f"a mean of {float(values.mean()):.3g} and a spread of {float(values.std(correction=0)):.3g}"
