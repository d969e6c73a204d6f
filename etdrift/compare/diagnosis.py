"""Recognises the usual forms of a wrong tensor."""

import itertools

import numpy as np

from etdrift.compare.limits import decibels
from etdrift.compare.metrics import Array, ordinary, rms, unmatched
from etdrift.compare.slices import other_axes, slice_name, sliced_axes

# An explanation counts when it removes this much of the error: nine tenths of its amplitude.
_EXPLAINED_DB = 20.0
# Fewer values fit a line, a clamp or a permutation by chance.
_FEWEST_ELEMENTS = 4
_HIGHEST_PERMUTED_RANK = 5
_MOST_SLICES = 4


def diagnose(actual: Array, expected: Array) -> str | None:
    if actual.shape != expected.shape:
        return f"its shape is {list(actual.shape)} where it should be {list(expected.shape)}"
    if special := _special_values(actual, expected):
        return special
    scored = ordinary(expected)
    got, wanted = (np.where(scored, each, 0).astype(np.float64) for each in (actual, expected))
    noise = rms(got - wanted)
    if noise == 0 or got.size < _FEWEST_ELEMENTS:
        return None
    for form in (_constant, _permuted, _unclamped, _saturated, _linear, _few_slices, _sparse):
        if description := form(got, wanted, noise):
            return description
    return None


def _explains(got: Array, model: Array, noise: float) -> bool:
    """The error that remains must be small beside the values too, or small garbage would fit any clamp."""
    return decibels(min(noise, rms(got)), rms(got - model)) >= _EXPLAINED_DB


def _special_values(actual: Array, expected: Array) -> str | None:
    wrong = unmatched(actual, expected)
    if not (count := int(np.count_nonzero(wrong))):
        return None
    place = np.unravel_index(wrong.argmax(), wrong.shape)
    first = (
        f"the first, at {list(map(int, place))}, is {actual[place]:.6g} and should be {expected[place]:.6g}"
    )
    for name, test in (("NaN", np.isnan), ("infinite", np.isinf)):
        if test(actual[place]) and not test(expected[place]):
            count = int(np.count_nonzero(test(actual) & ~test(expected)))
            return f"{count} of {actual.size} values are {name} where the reference's are not: {first}"
    return f"{count} of {actual.size} values differ where the reference has NaN, infinity or a mask: {first}"


def _constant(got: Array, wanted: Array, noise: float) -> str | None:
    value = got.flat[0]
    if (got != value).any() or (wanted == wanted.flat[0]).all():
        return None
    return "it is all zeros, as if it was never written" if value == 0 else f"it is constant, {value:.6g}"


def _permuted(got: Array, wanted: Array, noise: float) -> str | None:
    got_sorted, wanted_sorted = np.sort(got, axis=None), np.sort(wanted, axis=None)
    if not _explains(got_sorted, wanted_sorted, noise):
        return None
    orders = itertools.permutations(range(got.ndim)) if got.ndim <= _HIGHEST_PERMUTED_RANK else ()
    for order in orders:
        if _explains(got.ravel(), wanted.transpose(order).ravel(), noise):
            return f"its layout is permuted: the right values lie in dim order {list(order)}"
        if _explains(got.transpose(order).ravel(), wanted.ravel(), noise):
            return f"its layout is permuted: contiguous values are read in dim order {list(order)}"
    # Two samples of one distribution also agree once sorted, though never this closely.
    if decibels(noise, rms(got_sorted - wanted_sorted)) >= 4 * _EXPLAINED_DB:
        return "its layout is permuted: it has the right values in the wrong places"
    return None


def _unclamped(got: Array, wanted: Array, noise: float) -> str | None:
    low, high = wanted.min(), wanted.max()
    at_a_bound = (wanted == low) & (got < low) | (wanted == high) & (got > high)
    if np.count_nonzero(at_a_bound) < 2 or decibels(noise, rms(got.clip(low, high) - wanted)) < _EXPLAINED_DB:
        return None
    return (
        f"a clamp was lost: it spans [{got.min():.4g}, {got.max():.4g}], and is right once it is held to the "
        f"reference's [{low:.4g}, {high:.4g}]"
    )


def _saturated(got: Array, wanted: Array, noise: float) -> str | None:
    low, high = got.min(), got.max()
    if not _explains(got, wanted.clip(low, high), min(noise, float(got.std()))):
        return None
    return (
        f"it saturates at [{low:.4g}, {high:.4g}] where the reference spans "
        f"[{wanted.min():.4g}, {wanted.max():.4g}]"
    )


def _linear(got: Array, wanted: Array, noise: float) -> str | None:
    offset = float(np.mean(got - wanted))
    if _explains(got, wanted + offset, noise):
        return f"it is offset by {offset:.4g}"
    if not wanted.std():
        return None
    scale = float(np.sum(got * wanted) / np.sum(wanted * wanted))
    if _explains(got, wanted * scale, noise):
        return f"it is scaled by {scale:.6g}"
    scale = float(np.mean((got - got.mean()) * (wanted - wanted.mean())) / wanted.var())
    offset = float(got.mean() - scale * wanted.mean())
    if _explains(got, wanted * scale + offset, noise):
        return f"it is scaled by {scale:.6g} and offset by {offset:.4g}"
    return None


def _few_slices(got: Array, wanted: Array, noise: float) -> str | None:
    """Errors in a few slices only, as a kernel's tail loop, a border or a tile's seam leaves them."""
    error = np.abs(got - wanted)
    off = error > error.max() / 100
    count, found = np.count_nonzero(off), []
    for axis in sliced_axes(off):
        size, indices = off.shape[axis], np.flatnonzero(off.any(other_axes(off, axis)))
        well_filled = count > max(indices.size, indices.size * off.size / size / 4)
        if well_filled and indices.size <= min(_MOST_SLICES, size / 2):
            found.append((indices.size / size, axis, indices.tolist()))
    if not found:
        return None
    _, axis, listed = min(found)
    if len(listed) == 1:
        return f"only {slice_name(got.shape, axis, listed[0])} is off"
    return f"only the indices {listed} of axis {axis} are off"


def _sparse(got: Array, wanted: Array, noise: float) -> str | None:
    off = np.abs(got - wanted) > noise / 10
    count = int(np.count_nonzero(off))
    if count * 10 > got.size:
        return None
    first = [int(index) for index in np.unravel_index(off.argmax(), got.shape)]
    return f"only {count} of {got.size} values are off, the first at {first}"
