"""Sixty nights with known changes, for the site and the report."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

from etdrift.findings import Finding, Kind
from etdrift.history import recording
from etdrift.history.storage.compaction import merge
from etdrift.history.storage.store import Store
from etdrift.results import LayerRow
from etdrift.support.digests import digest
from etdrift.vocabulary import BuildStage, Check, LayerStatus, Stage
from tests.history.nights import MISMATCH, case, record_run, request, result, unloaded

NIGHTS = 60
FIRST_NIGHT = datetime.now(UTC).replace(hour=2, minute=0, second=0, microsecond=0) - timedelta(days=NIGHTS)
CYCLES_RISE, DEEP_BREAKS, RETRAINED, MENDED, INTERRUPTED = 20, 50, 59, 40, 35
SIZE_RISES = (25, 30, 34, 41, 47, 55)
SKIPPED = (10, 11, 12)
DEEP_LAYERS, CULPRIT = 1500, 1203


def date_of(night):
    return f"{FIRST_NIGHT + timedelta(days=night):%Y-%m-%d}"


def release_of(night):
    return f"1.6.{sum(night >= each for each in (CYCLES_RISE, *SIZE_RISES, MENDED, DEEP_BREAKS))}"


def layer_name(position):
    return f"encoder.blocks.{position // 5}.{('norm', 'attention', 'up', 'act', 'down')[position % 5]}"


def deep(night, count=DEEP_LAYERS):
    broken = night >= DEEP_BREAKS
    layers = [
        LayerRow(
            at,
            layer_name(at),
            "linear",
            LayerStatus.FAIL if broken and at == CULPRIT else LayerStatus.PASS,
            dtype="float32",
            digest=digest(str(at), str(broken and at >= CULPRIT)),
            sqnr_db=(sqnr := 60.0 if broken and at >= CULPRIT else 130 - at / 100),
            float_sqnr_db=sqnr,
            local_sqnr_db=60.0 if broken and at == CULPRIT else 135.0 + at % 7,
            limit_db=90.0,
        )
        for at in range(count)
    ]
    wrong = Finding(
        Kind.MISMATCH, Stage.RUN, f"layer {layer_name(CULPRIT)}: local SQNR 60.0 dB", layer_name(CULPRIT)
    )
    made = result(
        *[wrong] * broken, db=60.0 if broken else 115.0, release=release_of(night), layers_matched=count
    )
    return replace(made, layers=tuple(layers))


def spotter(night):
    if night in SKIPPED:
        return replace(unloaded(release=release_of(night)), skip_reason="the FVP is not on PATH")
    made = result(
        release=release_of(night),
        npu_cycles_estimated=104_500 if night >= CYCLES_RISE else 100_000,
        pte_bytes=20_000 + 128 * sum(night >= each for each in SIZE_RISES),
        sram_bytes=65_536,
        latency_ms=3 + night % 7 / 50,
        metric_name="top1",
        metric_runtime=0.9,
    )
    int8 = {"dtype": "int8", "local_steps": 0.0, "limit_steps": 1.0, "sqnr_db": 90.0}
    layers = [
        LayerRow(
            at,
            f"{name}.relu",
            "relu",
            LayerStatus.PASS,
            float_sqnr_db=db,
            modules=(f"{name}.conv", f"{name}.relu"),
            **int8,
        )
        for at, (name, db) in enumerate({"stem": 52.0, "depthwise": 41.0, "pointwise": 40.0}.items())
    ]
    return replace(made, layers=tuple(layers))


def unsteady(night, fails):
    made = result(release=release_of(night))
    if not fails:
        return made
    builds = [
        replace(row, digest="b" * 64) if (row.attempt, row.stage) == (2, BuildStage.PROGRAM) else row
        for row in made.builds
    ]
    finding = Finding(Kind.NONDETERMINISTIC_BUILD, Stage.PARTITION, "two builds differ")
    return replace(made, findings=(finding,), builds=tuple(builds))


def tonight(night):
    release = release_of(night)
    steady = result(release=release)
    return [
        (case("spotter", "ethos-u55-128"), spotter(night)),
        (case("often", "tosa-int"), unsteady(night, night % 7 != 0)),
        (case("seldom", "tosa-int"), unsteady(night, night % 7 in (1, 4))),
        (case("deep", "xnnpack-fp32"), deep(night)),
        (case("retrained"), result(db=4.0, weights="b", release=release) if night >= RETRAINED else steady),
        (
            case("mended"),
            result(db=135.0, release=release)
            if night >= MENDED
            else result(MISMATCH, db=2.0, release=release),
        ),
        (case("steady"), steady),
        (
            case("once", checks=frozenset({Check.OUTPUTS})),
            replace(steady, builds=steady.builds[:3], checks_done={"outputs": None}),
        ),
    ]


def on_night(night):
    """What is recorded within it has that night's date."""

    class Then(datetime):
        @classmethod
        def now(cls, tz=None):
            return FIRST_NIGHT + timedelta(days=night, microseconds=next(ticks))

    ticks = iter(range(10**9))
    clock = type(
        "Clock", (), {"time_ns": staticmethod(lambda: int(Then.now().timestamp()) * 10**9 + next(ticks))}
    )
    return patch.multiple(recording, datetime=Then, time=clock, maintain=lambda *_, **__: None)


def plant(folder):
    store = Store.create(folder)
    for night in range(NIGHTS):
        results = tonight(night)
        with on_night(night):
            if night == INTERRUPTED:
                with recording.begin_run(store, request(store, [planned for planned, _ in results])) as run:
                    for planned, outcome in results[:-2]:
                        run.record(planned, outcome)
            else:
                record_run(store, results, whole_suite=True, retention_days=12)
        merge(store, grace_seconds=0)
    return store
