from types import SimpleNamespace

import pytest

from etdrift.checks.determinism.spec import SPEC
from etdrift.findings import Details, Finding, Kind
from etdrift.vocabulary import Stage

FRESH = Finding(Kind.NONDETERMINISTIC_RUN, Stage.RUN, "", code="fresh process")
REPEAT = Finding(Kind.NONDETERMINISTIC_RUN, Stage.RUN, "", code="repeat")


@pytest.mark.parametrize(
    ("needed", "seeds", "failures", "looked"),
    [
        (None, [1], [], False),
        (None, [1, 4], [], True),
        (None, [1002], [], True),  # a quiet night
        (1001, [1, 4], [], False),
        (1001, [1002], [], False),
        (1001, [1, 4, 1001], [], True),
        (1001, [1, 4, 1001], [REPEAT], False),  # which hides it
    ],
)
def test_a_run_has_looked_for_a_failure_only_under_its_seed(needed, seeds, failures, looked):
    result = SimpleNamespace(builds=[SimpleNamespace(hash_seed=seed) for seed in seeds], failures=failures)
    assert SPEC.looked_for(None, result, FRESH.key, Details(hash_seed=needed), True) is looked
