"""Judges a float result that is too far from eager's again, against float64, since eager rounds too.

The runtime may be as wrong as eager is, plus a margin. Eager's error in a small tensor is a matter of luck,
and depends on the order of its sums, so it is the worst of several runs that round differently.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from etdrift.compare.limits import FloatRule, Score, decibels
from etdrift.compare.metrics import Array, difference, ordinary, rms
from etdrift.compare.slices import CHANCE_DB, worst_part

# Two bits. A kernel that is decomposed into several operators rounds that much more than eager's one.
MARGIN_DB = 12.0


class Recomputed(NamedTuple):
    exact: Array  # in float64
    draws: Sequence[Array]  # in the result's own dtype, each with other roundings than eager's


def score_by_float64(actual: Array, eager: Array, recomputed: Recomputed, rule: FloatRule) -> Score | None:
    """None if the verdict against eager stands, as when eager's own error is far below the limit."""
    exact = recomputed.exact
    if any(each.shape != eager.shape for each in (exact, *recomputed.draws)):
        return None
    scored = ordinary(eager) & ordinary(exact)
    if (~scored & ~_is_either(actual, eager, exact)).any():
        return None
    got, wanted = (np.where(scored, each, 0).astype(np.float64) for each in (actual, exact))
    misses = [
        np.nan_to_num(np.where(scored, each, 0) - wanted, nan=0, posinf=0, neginf=0)
        for each in (eager, *recomputed.draws)
    ]
    error = difference(got, wanted)
    plain = rule.score(error)
    assert plain.limit_db is not None
    reached = decibels(rule.signal(error), max(map(rms, misses)))
    lowered = reached - MARGIN_DB - CHANCE_DB / max(1, np.count_nonzero(scored)) ** 0.5 + rule.stricter_by
    score = replace(plain, limit_db=min(plain.limit_db, float(lowered)))
    if score.passed:
        allowed = np.max(np.abs(misses), axis=0) * 10 ** ((MARGIN_DB - rule.stricter_by) / 20)
        score = replace(score, flaw=worst_part(got, wanted, error, score, rule, allowed))
    if not score.passed and score.limit_db == plain.limit_db:
        return None
    return replace(score, eager_db=decibels(rule.signal(error), rms(misses[0])))


def _is_either(actual: Array, *references: Array) -> Array:
    """Where eager overflows or has a mask, the runtime may have that, or the true value."""
    near = (np.isclose(actual.astype(np.float64), each, rtol=1e-2, equal_nan=True) for each in references)
    return np.asarray(np.any(list(near), axis=0))
