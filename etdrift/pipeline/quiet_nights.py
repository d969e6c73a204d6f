"""On a night when nothing changed, the last run's build takes the place of a case's second build.

The case is then built once, under a new hash seed. If that gives the stored bytes, two
builds have agreed. If it does not, the case is run as on any other night, and compared with that build too.
So a wrong guess that a night is quiet only costs time.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from etdrift.case import IN_MEMORY, Case, CaseKey
from etdrift.errors import EtdriftError
from etdrift.findings import FindingKey, Kind
from etdrift.history.analysis.repeatable import repeatable_cases
from etdrift.history.storage.definitions import to_json
from etdrift.history.storage.runs import list_runs, reading
from etdrift.history.storage.store import Store
from etdrift.pipeline.attempt import Attempt
from etdrift.pipeline.workers import Workers
from etdrift.pool.machine import machine_facts
from etdrift.pool.pool import FIRST_NIGHTLY_SEED
from etdrift.results import StoredBuild
from etdrift.support.digests import digest, file_digest


def stored_builds(store: Path, cases: Sequence[Case]) -> dict[CaseKey, StoredBuild]:
    """The last builds that may stand in for a second one. The cases are of one suite."""
    with suppress(EtdriftError), reading(Store.open(store, read_only=True)) as database:
        records = list(repeatable_cases(database, cases))
        last_seed = max((row.hash_seed for record in records for row in record.builds), default=0)
        # Counting the runs is not enough, since some may have been dropped.
        seed = max(FIRST_NIGHTLY_SEED + len(list_runs(database, cases[0].suite)), last_seed + 1)
        return {
            record.owner.key: StoredBuild(
                seed,
                record.row.lineage.setup_digest,
                tuple(row.digest for row in record.builds if row.attempt == 1),
                record.row.figures.output_digest,
                record.row.figures.layers_matched,
            )
            for record in records
            if record.row.lineage.setup_digest
        }
    return {}  # there is no history yet, or the run will say what is wrong with it


def setup_digest(case: Case, workers: Workers) -> str | None:
    """Of what is known of a case before it starts: its keys, the files that they name, and the toolchain.

    None if that says too little: for a checkout of ExecuTorch, and for a model that exists only in memory.
    """
    surroundings, target = workers.surroundings(case.toolchain), case.target
    if surroundings is None or IN_MEMORY in repr(case.model.source):
        return None
    code = filter(None, (case.model.source, *target.passes, target.quantize, target.lower))
    paths = (Path(each.location) for each in code)
    files = (file_digest(path) for path in paths if path.is_absolute() and path.is_file())
    return digest(to_json(case), surroundings, machine_facts().cpu_model, *files)


def is_quiet(case: Case, stored: StoredBuild | None, workers: Workers) -> bool:
    with suppress(EtdriftError, OSError):  # the case will meet the same error, and report it
        return stored is not None and stored.setup_digest == setup_digest(case, workers)
    return False


def has_other_bytes(attempt: Attempt) -> bool:
    """Whether the night was taken for a quiet one, but its build failed or differs from the stored one."""
    stored = attempt.stored
    return stored is not None and stored.stage_digests != tuple(row.digest for row in attempt.result.builds)


def only_layers_got_worse(attempt: Attempt, known: Collection[FindingKey]) -> bool:
    """Whether a quiet night gave the stored outputs, and yet a layer now fails or could not be matched."""
    stored, result = attempt.stored, attempt.result
    if not stored or stored.output_digest != result.figures.output_digest:
        return False
    new = {each.kind for each in result.failures if each.key.identity not in known}
    fewer = result.figures.layers_matched < stored.layers_matched
    return bool(new or fewer) and new <= {Kind.MISMATCH, Kind.UNCHECKED}


def forget_kept_builds(prefix: Path) -> None:
    """A tapped program that went wrong by chance must not fail the case again on later nights."""
    with suppress(OSError):
        for path in prefix.parent.glob(f"{prefix.name}-*.pte"):
            path.unlink(missing_ok=True)
