"""The files that a new project starts from."""

import os
from pathlib import Path

from etdrift.errors import MachineError, UserError
from etdrift.suite.fields import as_name
from etdrift.suite.json_schema import SCHEMA_FILE

_HERE = Path(__file__).parent


def write_starter(folder: Path) -> list[Path]:
    """Writes all of the files or none, and never over one that is there."""
    # History is kept by the suite's name, so two projects should not start with the same one.
    name = as_name(folder.resolve().name)
    contents = {
        folder / "suite.yaml": (_HERE / "suite.yaml").read_text().replace("name: starter", f'name: "{name}"'),
        folder / "models.py": (_HERE / "models.py.txt").read_text(),
    }
    if taken := [str(path) for path in contents if os.path.lexists(path)]:
        raise UserError(
            f"init would overwrite {' and '.join(taken)}; give it another folder: etdrift init DIR"
        )
    if not os.path.lexists(folder / SCHEMA_FILE.name):
        contents[folder / SCHEMA_FILE.name] = SCHEMA_FILE.read_text()
    written: list[Path] = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in contents.items():
            with path.open("x", encoding="utf-8") as file:
                written.append(path)
                file.write(text)
    except OSError as error:
        for path in written:
            path.unlink()
        kind = UserError if isinstance(error, FileExistsError | NotADirectoryError) else MachineError
        raise kind(f"cannot write into {folder}: {error.strerror}; name another folder") from None
    return written
