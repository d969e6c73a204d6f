"""Three nights and a pull request, which between them have everything that a report can say."""

import math
from dataclasses import dataclass, replace

from etdrift.case import Expected
from etdrift.findings import Finding, Kind
from etdrift.history.queries.summary import RunSummary
from etdrift.history.storage.store import Store
from etdrift.results import LayerRow
from etdrift.vocabulary import BuildStage, LayerStatus, Stage
from tests.history.nights import MISMATCH, NO_NETWORK, case, record_run, result, unloaded

ODD_NAME = "<img src=x onerror=alert(1)>|`@me`*[a](b)*"
ODD_TEXT = "</script><script>alert(1)</script>\n```\n# heading <b>&amp; ]]> \x00\x07\x1b]0;title"
ODD_TEXT_SHOWN = "</script><script>alert(1)</script>\n```\n# heading <b>&amp; ]]> \\x00\\x07\\x1b]0;title"
UPGRADE = "executorch 1.6.0 -> 1.7.0"


@dataclass(frozen=True)
class Stories:
    store: Store
    second: RunSummary
    last: RunSummary
    gate_store: Store
    gate: RunSummary


def quantized(steps, release):
    rows = [
        LayerRow(
            position,
            name,
            "conv2d",
            LayerStatus.PASS if count <= 1 else LayerStatus.FAIL,
            dtype="int8",
            sqnr_db=sqnr,
            local_sqnr_db=sqnr,
            float_sqnr_db=30.0,
            local_steps=count,
            limit_steps=1,
        )
        for position, (name, count, sqnr) in enumerate(
            [("stem", 0, math.inf), (ODD_NAME, steps, 20.0), ("head", 1, -math.inf)]
        )
    ]
    rows.append(LayerRow(3, "mask", "where", LayerStatus.UNCOMPARED, reason="it draws random numbers"))
    wrong = [Finding(Kind.MISMATCH, Stage.RUN, f"{steps} steps off", ODD_NAME)] if steps > 1 else []
    return replace(result(*wrong, release=release), layers=tuple(rows))


def unsteady(release):
    healthy = result(
        Finding(Kind.NONDETERMINISTIC_BUILD, Stage.QUANTIZE, "two builds differ"), release=release
    )
    builds = [
        replace(row, digest=str(row.attempt) * 64, detail=f"order {row.attempt}")
        if row.stage is BuildStage.QUANTIZE
        else row
        for row in healthy.builds
    ]
    return replace(healthy, builds=tuple(builds))


def tonight(release):
    upgraded = release == "1.7.0"

    def ran(*findings, **figures):
        outcome = result(*findings, release=release, **figures)
        return replace(outcome, layers=tuple(replace(row, limit_db=90.0) for row in outcome.layers))

    crash = Finding(Kind.CRASH, Stage.LOAD, ODD_TEXT, code="SIGSEGV")
    return [
        (case("steady"), ran()),
        (case("steady", "tosa-int"), replace(unloaded(release=release), skip_reason="no FVP")),
        (case("unsteady"), unsteady(release)),
        (case("excused", expected=(Expected(Kind.MISMATCH, "an old kernel"),)), ran(MISMATCH)),
        (case("broken"), ran(MISMATCH, db=39) if upgraded else ran()),
        (case("coarse"), quantized(7 if upgraded else 1, release)),
        (case(ODD_NAME), unloaded(crash, release=release) if upgraded else ran()),
        (case("mended"), ran() if upgraded else ran(MISMATCH)),
        (case("drifted"), ran(db=39 if upgraded else 40)),
        (case("offline"), unloaded(NO_NETWORK, release=release) if upgraded else ran()),
    ]


def tell(folder):
    store, gate_store = Store.create(folder / "nightly"), Store.create(folder / "gate")
    _, second, last = (record_run(store, tonight(release)) for release in ("1.6.0", "1.6.0", "1.7.0"))
    proposed = [
        (case("steady"), result(db=42, release="1.7.0", weights="b", pte_bytes=12_000)),
        (case("newcomer"), result(release="1.7.0")),
    ]
    return Stories(store, second, last, gate_store, record_run(gate_store, proposed, against=store.path))
