"""Turns what a suite or a command line calls a toolchain into its spec."""

from collections.abc import Sequence
from pathlib import Path

from etdrift.case import ToolchainSpec
from etdrift.errors import UserError
from etdrift.suite import references
from etdrift.suite.document import Location
from etdrift.suite.fields import EntryError
from etdrift.suite.names import as_name, check_name
from etdrift.suite.schema import ToolchainEntry
from etdrift.support.digests import digest
from etdrift.support.suggestions import suggestion
from etdrift.toolchains.releases import known_releases, looks_like_release, parse_release

CURRENT = ToolchainSpec()


def find_toolchain(
    text: str, defined: Sequence[ToolchainSpec] = (), requires: Sequence[str] = (), folder: Path | None = None
) -> ToolchainSpec:
    """One of `defined`, `current`, a release, or the path of a Python (from `folder`, else from here)."""
    # A suite may call a Python of its own `1.2`, and that is then no short form of a release.
    is_defined = any(spec.name.casefold() == text.casefold() for spec in defined)
    name = parse_release(text) if looks_like_release(text) and not is_defined else text
    for spec in (*defined, CURRENT):
        if spec.name.casefold() == name.casefold():
            return spec
    if looks_like_release(name):
        return ToolchainSpec(name, release=name, requires=tuple(requires))
    path = references.absolute(folder or Path.cwd(), text)
    if "/" in text or references.is_file(path / "bin/python"):
        python = _python(path)
        same = (spec for spec in defined if spec.python == python)
        return next(same, ToolchainSpec(_name_of(python), python=python))
    hint = suggestion(text, [*(spec.name for spec in defined), CURRENT.name, *known_releases()])
    raise UserError(f"{text!r} is no toolchain of the suite, release, or path to a Python; {hint}")


def toolchain_spec(
    entry: ToolchainEntry, requires: Sequence[str], folder: Path, at: Location
) -> ToolchainSpec:
    try:
        spec = _spec(entry, [*requires, *entry.requires], folder)
    except (UserError, ValueError) as error:
        raise EntryError(at, str(error)) from None
    if entry.requires and not spec.release:
        raise EntryError((*at, "requires"), f"is for releases: etdrift installs nothing into {spec.name}")
    return spec


def _spec(entry: ToolchainEntry, requires: Sequence[str], folder: Path) -> ToolchainSpec:
    if entry.release and entry.python:
        raise ValueError("a toolchain has either `release` or `python`")
    if entry.release:
        release = parse_release(entry.release)
        spec = ToolchainSpec(release, release=release, requires=tuple(requires))
    elif entry.python:
        python = _python(references.absolute(folder, entry.python))
        spec = ToolchainSpec(_name_of(python), python=python)
    elif entry.name:
        return find_toolchain(entry.name, requires=requires, folder=folder)
    else:
        raise ValueError("a toolchain needs `release` or `python`")
    if not entry.name:
        return spec
    if entry.name.casefold() == CURRENT.name:
        raise ValueError("`current` is the Python that runs etdrift; give this toolchain another name")
    return ToolchainSpec(check_name(entry.name), spec.release, spec.python, spec.requires)


def check_present(spec: ToolchainSpec) -> None:
    """Only for the toolchains that a run uses: a shared suite may name one that this machine lacks."""
    if spec.python and not references.is_file(spec.python):
        raise UserError(
            f"toolchain {spec.name}: there is no Python at {spec.python}; "
            "mend the path, or choose the toolchains with --toolchain"
        )


def _python(path: Path) -> Path:
    """An environment's or a project's folder stands for its Python."""
    return next(filter(references.is_file, (path / "bin/python", path / ".venv/bin/python")), path)


def _name_of(python: Path) -> str:
    """History is kept by name, so two Pythons must not share one."""
    folders = (folder.name for folder in python.parents if folder.name not in ("bin", ".venv", "venv", ""))
    return f"{as_name(next(folders, 'python')[:20])}-{digest(str(python.parent))[:6]}"
