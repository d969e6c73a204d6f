"""A sample of the `operators` suite: healthy cases must pass, and ExecuTorch's known faults must be found."""

import pytest

from etdrift.pipeline.suite_run import RunOptions, run_cases
from etdrift.vocabulary import Verdict
from tests.samples.seed import sample

HEALTHY, FAULTY = 12, 6
# Its fault depends on the CPU (docs/faults.md), so a pass is no miss.
FAULTY_ON_SOME_CPUS = "log_of_nan"


@pytest.mark.samples
def test_no_false_alarm_and_no_miss(tmp_path):
    options = RunOptions("operators", tmp_path / "store", jobs=1)
    suite, cases = options.select()
    cases = [case for case in cases if case.model.name != FAULTY_ON_SOME_CPUS]
    healthy = sample((case for case in cases if not case.expected), HEALTHY)
    faulty = sample((case for case in cases if case.expected), FAULTY)

    summary = run_cases(suite, healthy + faulty, options)

    wanted = {case.key: Verdict.EXCUSED if case.expected else Verdict.PASSED for case in healthy + faulty}
    messages = [f"{case.key}: {each.message}" for case in summary.cases for each in case.regressions]
    assert {case.key: case.verdict() for case in summary.cases} == wanted, "\n".join(messages)
