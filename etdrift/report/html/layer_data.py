"""A case's layers in one run, as a record whose lists are the columns of the charts and of the table."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from etdrift.compare.noise import noise_power
from etdrift.history.queries.layer_columns import LayerColumns
from etdrift.report.html.axes import INFINITE, numbers, step_ticks, value_axis
from etdrift.report.printable import printable
from etdrift.vocabulary import LayerStatus

LOCAL, LIMIT, OVER, ACCUMULATED, EAGER = (
    "local",
    "local limit",
    "over its limit",
    "accumulated",
    "against eager",
)

_text = lru_cache(maxsize=2**15)(printable)  # the same names come night after night


def layer_record(layers: LayerColumns) -> dict[str, Any]:
    """A layer that has a limit in steps is judged in steps, so its local figure in dB is not drawn."""
    in_steps = [limit is not None for limit in layers["limit_steps"]]
    over = [at for at, status in enumerate(layers["status"]) if status == LayerStatus.FAIL]
    accumulated, eager = numbers(layers["sqnr_db"]), numbers(layers["float_sqnr_db"])
    quantized = any(ours not in (None, theirs) for ours, theirs in zip(eager, accumulated, strict=True))
    decibels = {
        LOCAL: numbers(
            None if steps else value for steps, value in zip(in_steps, layers["local_sqnr_db"], strict=True)
        ),
        ACCUMULATED: accumulated,
        EAGER: eager if quantized else [],
        LIMIT: numbers(layers["limit_db"]),
    }
    steps = numbers(
        (value if steps else None for steps, value in zip(in_steps, layers["local_steps"], strict=True)),
        nan=INFINITE,
    )
    step_limits = numbers(layers["limit_steps"])
    drawn = [name for name, values in decibels.items() if values.count(None) < len(values)]
    return {
        "name": list(map(_text, layers["layer"])),
        "layer": _labels(layers),
        "op": list(map(_text, layers["op"])),
        "dtype": layers["dtype"],
        "status": layers["status"],
        "reason": [_text(reason or "") for reason in layers["reason"]],
        "local": decibels[LOCAL],
        "accumulated": accumulated,
        "eager": eager,
        "limit": decibels[LIMIT],
        "steps": steps,
        "stepLimit": step_limits,
        "loss": _loss_shares(layers) if quantized else [],
        "hasSteps": steps.count(None) < len(steps),
        "stepTicks": step_ticks([*steps, *step_limits]),
        "stepSeries": [LOCAL, LIMIT, *([OVER] if any(in_steps[at] for at in over) else [])],
        "series": drawn + ([] if all(in_steps[at] for at in over) else [OVER]),
        "culprit": over[0] if over else None,
        **value_axis((value for values in decibels.values() for value in values), decibels=True),
    }


def _labels(layers: LayerColumns) -> list[str]:
    """A fused layer goes by all its modules."""
    names = [
        " + ".join(modules) if modules and len(modules) > 1 else layer
        for layer, modules in zip(layers["layer"], layers["modules"], strict=True)
    ]
    if len(set(layers["method"])) > 1:
        names = [f"{method}: {name}" for method, name in zip(layers["method"], names, strict=True)]
    return list(map(_text, names))


def _loss_shares(layers: LayerColumns) -> list[Any]:
    """Each layer's share, in percent, of all the noise that the layers add against eager."""
    added = layers["added_noise"]
    if added.count(None) == len(added):
        added = _added_in_a_chain(layers["float_sqnr_db"])
    total = math.fsum(filter(None, added)) or 1
    return numbers((None if each is None else 100 * each / total for each in added), digits=1)


def _added_in_a_chain(sqnrs: Sequence[float | None]) -> list[float | None]:
    """0.1 did not record what feeds a layer, so that is taken to be the one before."""
    added: list[float | None] = []
    inherited = 0.0
    for sqnr in sqnrs:
        if sqnr is None or math.isnan(sqnr):
            added.append(None)
        else:
            added.append(max(0.0, noise_power(sqnr) - inherited))
            inherited = noise_power(sqnr)
    return added
