"""What is being served. It reaches a flow through the environment, so that no form can name a path."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from etdrift.errors import UserError
from etdrift.suite.loading import Suite, load_suite
from etdrift.toolchains.releases import known_releases


@dataclass(frozen=True)
class Offer:
    suites: Mapping[str, str]  # by name: a path, or a built-in's name
    store: Path
    jobs: int | None = None
    dask: str | None = None

    @classmethod
    def from_environment(cls) -> "Offer":
        try:
            suites = dict(json.loads(os.environ["ETDRIFT_SUITES"]))
            jobs = int(os.environ.get("ETDRIFT_JOBS") or 0) or None
            store = Path(os.environ["ETDRIFT_STORE"]).expanduser().absolute()
        except (KeyError, ValueError, TypeError):
            raise UserError(
                'a deployment needs ETDRIFT_SUITES, such as {"nightly": "/srv/nightly.yaml"}, and '
                "ETDRIFT_STORE in its environment, and ETDRIFT_JOBS is a number; see deploy/prefect.yaml"
            ) from None
        return cls(suites, store, jobs, os.environ.get("ETDRIFT_DASK") or None)

    def environment(self) -> dict[str, str]:
        return {
            "ETDRIFT_SUITES": json.dumps(dict(self.suites)),
            "ETDRIFT_STORE": str(self.store),
            "ETDRIFT_JOBS": str(self.jobs or ""),
            "ETDRIFT_DASK": self.dask or "",
        }


def load_served_suites(names: Sequence[str]) -> list[Suite]:
    suites: dict[str, Suite] = {}
    for suite in map(load_suite, names):
        if suite.lone_source:
            raise UserError(
                f"`serve` takes suites, and {suite.name} is one model; `etdrift init` writes a suite"
            )
        if (other := suites.setdefault(suite.name, suite)).path != suite.path:
            raise UserError(f"{other.path} and {suite.path} are both called {suite.name}; give one a `name`")
    return list(suites.values())


def choices(suite: Suite, with_releases: bool) -> dict[str, tuple[str, ...]]:
    """The values that each field of a deployment's form may take."""
    releases = known_releases() if with_releases else ()
    toolchains = tuple(dict.fromkeys([*releases, *suite.toolchain_names]))
    return {
        **dict.fromkeys(("model", "models"), suite.model_names),
        **dict.fromkeys(("target", "targets"), suite.target_names),
        **dict.fromkeys(("toolchains", "good", "bad"), toolchains),
    }
