"""What a reproducer has to do to show a finding, and how to tell that it did."""

import re
import signal
from dataclasses import dataclass

from etdrift.errors import FIXED_SIZE, RAISED_IN
from etdrift.findings import PAST_THE_BOUNDS, Kind, Scenario
from etdrift.history.storage.rows import FindingRow
from etdrift.repro.drafts import ScriptRun
from etdrift.vocabulary import Stage

FAULT_MARK = "FAULT: "


@dataclass(frozen=True)
class Plan:
    finding: FindingRow

    @property
    def scenario(self) -> Scenario:
        scenario = self.finding.key.scenario
        assert scenario is not None
        return scenario

    @property
    def until(self) -> Stage:
        """The last stage that the script goes through."""
        stage = self.finding.stage or Stage.RUN
        if self.scenario in (Scenario.FINISHES, Scenario.EXPORT, Scenario.REWRITE):
            return Stage.LOWER if stage is Stage.PARTITION else stage
        return Stage.LOWER if self.scenario in (Scenario.BUILDS, Scenario.PLAN) else Stage.RUN

    @property
    def compares(self) -> bool:
        return self.scenario in (Scenario.OUTPUTS, Scenario.BOUNDS)

    @property
    def past_bounds(self) -> bool:
        return self.finding.code == PAST_THE_BOUNDS

    @property
    def fixes_a_size(self) -> bool:
        return self.finding.code == FIXED_SIZE

    @property
    def shapes(self) -> list[list[list[int]]]:
        """The shapes of each call that probed the bounds. The first comes again, to resize buffers back."""
        calls = self.finding.data.shapes or []
        return calls + calls[:1] * (len(calls) > 1)

    @property
    def hash_seed(self) -> int:
        return self.finding.data.hash_seed or 1

    def shown_by(self, run: ScriptRun) -> bool:
        """Whether the script failed as the case did. Failing in another way reproduces nothing."""
        finding, scenario = self.finding, self.scenario
        if run.exit_code == 0 or run.stage != self.until:
            return False
        if scenario is Scenario.BOUNDS:
            refused = not self.past_bounds and "RuntimeError" in run.output
            return run.exit_code < 0 or FAULT_MARK in run.output or refused
        if scenario is not Scenario.FINISHES or self.fixes_a_size:
            return FAULT_MARK in run.output
        if finding.kind is Kind.TIMEOUT:
            return "Timeout (" in run.output
        if finding.kind is Kind.CRASH:
            # A corrupted heap ends in one signal or another.
            return run.exit_code < 0 or finding.code == f"exit {run.exit_code}"
        code = finding.code or ""
        if re.fullmatch(r"0x[0-9a-f]+", code):
            return bool(re.search(rf"0x:?0*{int(code, 16):x}\b", run.output, re.IGNORECASE))
        # The names of nodes may differ, so most of the message's first words will do.
        words = re.findall(
            r"[A-Za-z]{4,}", finding.message.partition(RAISED_IN)[0].partition(code)[2] if code else ""
        )[:10]
        same_words = 2 * sum(word in run.output for word in words) >= len(words)
        return run.exit_code > 0 and (code or "Traceback").lower() in run.output.lower() and same_words


def reaches(last: Stage | None, stage: Stage) -> bool:
    """Whether a build that ends after `last` goes through `stage`."""
    return last is not None and list(Stage).index(stage) <= list(Stage).index(last)


def describe_ending(run: ScriptRun) -> str:
    if run.exit_code < 0:
        return f"died of {signal.Signals(-run.exit_code).name}"
    lines = [line for line in run.output.splitlines() if line.strip()]
    verdicts = [
        line for line in lines if re.match(rf"{FAULT_MARK}|OK: |Timeout \(|[\w.]*(Error|Exception)\b", line)
    ]
    last = (verdicts or lines or [""])[-1]
    return f"exited with {run.exit_code} ({last if len(last) < 200 else last[:200] + '...'})"
