"""ExecuTorch's releases, and the packages that go with each (configs/releases.yaml)."""

import re
from functools import cache
from importlib.resources import files

import yaml
from packaging.version import Version

from etdrift.errors import UserError

FIRST_WITH_LIBRARIES = "1.5.1"
_RELEASE = re.compile(r"v?[0-9]{1,4}\.[0-9]{1,4}(\.[0-9]{1,4}(\.?(a|b|rc|dev|post)[0-9]{1,12})?)?", re.I)


@cache
def _table() -> dict[str, dict[str, str]]:
    table = yaml.safe_load((files("etdrift.configs") / "releases.yaml").read_bytes())
    return {release: table["common"] | pins for release, pins in table["releases"].items()}


def known_releases() -> list[str]:
    return sorted(_table(), key=Version)


def looks_like_release(text: str) -> bool:
    return _RELEASE.fullmatch(text) is not None


def parse_release(text: str) -> str:
    """The full version number: `1.3` stands for the 1.3 release that etdrift is tested with."""
    known = known_releases()
    if not looks_like_release(text):
        raise UserError(f"{text!r} is not an ExecuTorch release, such as {', '.join(known)}")
    version = Version(text)
    if len(version.release) == 2:
        version = Version(_tested_sibling(version) or f"{version}.0")
    if version.release < Version(known[0]).release:
        raise UserError(f"ExecuTorch {version} is too old: etdrift works with {known[0]} and later")
    return str(version)


def parse_runtime(text: str) -> str:
    release = parse_release(text)
    if Version(release) < Version(FIRST_WITH_LIBRARIES):
        raise UserError(
            f"ExecuTorch {release} ships no C++ libraries; a runtime is {FIRST_WITH_LIBRARIES} or later"
        )
    return release


def pins(release: str) -> dict[str, str]:
    """Versions by package: those of its tested X.Y release. Past the last tested one, only ExecuTorch's."""
    sibling = _tested_sibling(Version(release))
    newer = Version(release) > Version(known_releases()[-1])
    return {"executorch": release} | (_table()[sibling] if sibling and not newer else {})


def _tested_sibling(version: Version) -> str | None:
    siblings = [
        release for release in known_releases() if Version(release).release[:2] == version.release[:2]
    ]
    return str(version) if str(version) in siblings else next(reversed(siblings), None)
