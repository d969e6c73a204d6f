"""Puts finished files into the folder that `--output` names."""

import shutil
from pathlib import Path

from etdrift.errors import MachineError, UserError
from etdrift.history.storage.files import written_aside


def check_output(output: Path, suite_folder: Path, force: bool) -> None:
    existing = next(each for each in (output, *output.parents) if each.exists())
    if not existing.is_dir():
        raise UserError(f"{existing} is a file: --output takes a folder")
    if output.resolve() == suite_folder.resolve():
        raise UserError(f"{output} is the suite's own folder: give --output a new one")
    if not force and output.exists() and any(output.iterdir()):
        raise UserError(f"{output} is not empty: name a new folder, or add --force to write over its files")


def copy_into(output: Path, folder: Path, suite_folder: Path, force: bool) -> None:
    check_output(output, suite_folder, force)
    try:
        for path in sorted(filter(Path.is_file, folder.rglob("*"))):
            place = output / path.relative_to(folder)
            if not place.parent.resolve().is_relative_to(output.resolve()):
                raise UserError(f"{place.parent} is a link that leads out of {output}; name a new folder")
            with written_aside(place) as aside:  # which replaces a link, and never writes through it
                shutil.copyfile(path, aside)
    except OSError as error:
        raise MachineError(f"cannot write into {output}: {error.strerror or error}") from None
