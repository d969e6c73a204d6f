"""Tells a hub that cannot be reached, which is no fault of a model, from a wrong name or option."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from etdrift.errors import EtdriftError, MachineError, UserError

# By name, since the libraries that define them are optional, and change their HTTP client between releases.
_NOT_THERE = frozenset({"RepositoryNotFoundError", "RevisionNotFoundError", "RemoteEntryNotFoundError"})
_UNREACHABLE = frozenset(
    {
        "ConnectionError",
        "HTTPError",
        "IncompleteRead",
        "LocalEntryNotFoundError",
        "TimeoutError",
        "URLError",
        "XetDownloadError",
    }
)
_DISK = frozenset({errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EIO})


@contextmanager
def hub_failures(origin: str) -> Iterator[None]:
    try:
        yield
    except (EtdriftError, MemoryError):
        raise
    except Exception as error:
        if explained := _explained(error, origin):
            raise explained from error
        raise


def _explained(error: Exception, origin: str) -> EtdriftError | None:
    causes = list(_causes(error))
    kinds = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    root = _first_line(causes[-1])
    if "GatedRepoError" in kinds:
        return UserError(f"{origin} is gated. Accept its terms on the hub, and log in or set HF_TOKEN.")
    if kinds & _NOT_THERE:
        return UserError(
            f"{origin} was not found on the hub ({root}). Check its name; a private model needs HF_TOKEN."
        )
    if any(isinstance(cause, OSError) and cause.errno in _DISK for cause in causes):
        return MachineError(f"Cannot keep {origin} in the download cache: {root}")
    if kinds & _UNREACHABLE:
        return MachineError(
            f"Cannot download {origin}, and it is not in the local cache: {root}. "
            "Check the network and the proxy, then run again."
        )
    if "allocate memory" in root:
        return MachineError(f"{origin} does not fit in memory: {root}")
    if isinstance(error, OSError | ValueError | TypeError | RuntimeError):
        return UserError(f"Cannot load {origin}: {_first_line(error)}. Check its name and its `options`.")
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
