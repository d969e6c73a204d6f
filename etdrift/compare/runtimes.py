"""What is said of a program that runs on another core or another release than it was built on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from etdrift.compare import wording
from etdrift.compare.measurements import TapMeasure
from etdrift.findings import Finding, Kind
from etdrift.vocabulary import Severity, Stage


def judge_half_sums(taps: Sequence[TapMeasure], cpu: str | None) -> Iterator[Finding]:
    lossy = [(tap.local.score.sqnr_db, tap) for tap in taps if tap.local and tap.half_terms]
    layers = [
        f"{tap.row.layer} ({tap.half_terms:,} terms, {sqnr:.0f} dB)"
        for sqnr, tap in sorted(lossy, key=lambda pair: pair[0])
    ]
    if layers:
        message = f"{cpu or 'this CPU'} sums in float16, and loses most in {wording.listing(layers)}"
        yield Finding(Kind.PRECISION_LOSS, Stage.RUN, message, code="float16 sums", severity=Severity.NOTICE)


def with_releases(finding: Finding, built_by: str, runtime: str, on_own_runtime: str | None) -> Finding:
    """`on_own_runtime` is what the release that built the program makes of it, such as "runs it"."""
    text = f"ExecuTorch {built_by} built the program, and it ran on the runtime of {runtime}"
    text += f"; that of {built_by} {on_own_runtime}" if on_own_runtime else ""
    return replace(finding, message=f"{finding.message.rstrip('.')}. {text}")
