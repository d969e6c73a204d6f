"""Which cases have built the same bytes each time, and which hash seeds showed that others do not."""

import time
from collections.abc import Iterator, Sequence

from etdrift.case import Case
from etdrift.history.analysis.baselines import BaselineFinder
from etdrift.history.storage.database import Database
from etdrift.history.storage.records import CaseRecord
from etdrift.history.storage.rows import FIRST_RUN
from etdrift.vocabulary import CheckName, Outcome


def repeatable_cases(database: Database, cases: Sequence[Case]) -> Iterator[CaseRecord]:
    """The last record of each case whose builds agreed then, and have not differed in recent runs."""
    finder = BaselineFinder(
        database, cases[0].suite, [case.key for case in cases], {}, time.time_ns(), gate=False
    )
    for case in cases:
        last = finder.last(case.key)
        if last and case.determinism.builds > 1 and not case.model.program and _is_repeatable(last):
            yield last


def _is_repeatable(record: CaseRecord) -> bool:
    agreed = any(
        each.name == CheckName.DETERMINISM and each.outcome is Outcome.PASSED for each in record.checks
    )
    findings = (each.finding for each in record.tracked)
    in_doubt = any(each.kind.traits.unsteady or each.data.hash_seed for each in findings)
    # A model whose weights or inputs changed last night is likely to change again.
    return agreed and not in_doubt and record.row.new_series in (None, FIRST_RUN)


def failing_seeds(record: CaseRecord | None) -> set[int]:
    """The hash seeds that the record's open failures need in order to show."""
    findings = (each.finding for each in record.still_open) if record else ()
    return {seed for each in findings if (seed := each.data.hash_seed)}
