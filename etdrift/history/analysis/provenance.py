"""What a case ran under: the parts of its series, and everything else that could explain a change."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from etdrift import __version__
from etdrift.case import Case
from etdrift.history.storage.definitions import to_json
from etdrift.history.storage.redaction import redact
from etdrift.history.storage.rows import SeriesParts
from etdrift.history.storage.upgrades import as_first_released, released_backend_options
from etdrift.registry.plugins import SOURCE_SUFFIX, plugin_causes
from etdrift.results import CaseResult
from etdrift.support.digests import digest, file_digest
from etdrift.support.git import Checkout

# These move with every commit to the user's repository, whatever it touches.
SUITE_CAUSES = ("suite commit", "suite's uncommitted changes")
ETDRIFT, ETDRIFT_SOURCE = "etdrift", f"etdrift{SOURCE_SUFFIX}"
SOURCE_FILE = "the file "
_SERIES_LENGTH = 16


def series_parts(case: Case, result: CaseResult) -> SeriesParts | None:
    if result.identity is None:
        return None
    return SeriesParts(**vars(result.identity), target_digest=case.target.identity)


def series_id(case: Case, parts: SeriesParts) -> str:
    names = (case.suite, case.model.name, case.target.name)
    return digest(*names, *(part or "" for part in vars(parts).values()))[:_SERIES_LENGTH]


def causes(case: Case, result: CaseResult, checkout: Checkout) -> dict[str, str]:
    """The versions and digests that could explain a change. Packages are stored apart, once for a run."""
    toolchain = result.toolchain
    settings = (
        case.checks,
        case.tolerances,
        as_first_released(case.limits),
        as_first_released(case.drift),
        case.determinism,
        case.timeout,
        *(["allow_idle_target"] if case.allow_idle_target else []),
        *([case.check_options] if case.check_options else []),
    )
    # What is no part of the series: the fields that etdrift's own defaults fill in, and the IR's check.
    options = (
        case.target.quantization and as_first_released(case.target.quantization),
        *released_backend_options(case.target.options),
        *([] if case.target.check_ir_validity is None else [case.target.check_ir_validity]),
    )
    found = {
        ETDRIFT: __version__,
        ETDRIFT_SOURCE: _source_digest(),
        "CPU": result.machine.cpu_model,
        "CPU flags": digest(*sorted(result.machine.cpu_flags.split())),
        "checks and limits": digest(to_json(settings)),
        "target settings": digest(to_json(options)),
        **dict(zip(SUITE_CAUSES, (checkout.commit, checkout.changes_digest), strict=True)),
        "Python": toolchain and toolchain.python_version,
        "toolchain commit": toolchain and toolchain.commit,
        "toolchain's uncommitted changes": toolchain and toolchain.changes_digest,
    }
    # "none" is a value, so that a checkout that becomes dirty counts as a change even if the case errs.
    own = {name: value if isinstance(value, str) else "none" for name, value in found.items()}
    source = Path(case.model.source.location)
    if source.is_absolute() and source.suffix == ".py":
        with suppress(OSError):
            own[SOURCE_FILE + source.name] = file_digest(source)
    return own | plugin_causes(case) | {redact(name): redact(value) for name, value in result.causes.items()}


@cache
def _source_digest() -> str:
    """An installation from git changes while its version stays."""
    return digest(*map(file_digest, sorted(Path(__file__).parents[2].rglob("*.py"))))
