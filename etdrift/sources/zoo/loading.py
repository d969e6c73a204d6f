"""Loads a built-in model, for a case and in a reproducer."""

from pathlib import Path
from typing import Any

from etdrift import zoo
from etdrift.errors import UserError
from etdrift.support.suggestions import suggestion_sentence
from etdrift.worker.models.factories import call_factory
from etdrift.zoo import catalog


def load(name: str, /, **options: Any) -> Any:
    if not (factory := catalog.find(name)):
        raise UserError(f"The zoo has no model `{name}`.{suggestion_sentence(name, catalog.names())}")
    return call_factory(factory, options, f"zoo:{name}")


def script(name: str, folder: Path) -> str:
    """Copies the zoo, so that the reproducer needs no etdrift."""
    root = Path(zoo.__file__).parent
    for path in root.rglob("*.py"):
        text = path.read_text(encoding="utf-8").replace("etdrift.zoo", "zoo")
        text = text.replace("from etdrift.errors import UserError", "UserError = RuntimeError")
        copy = folder / "zoo" / path.relative_to(root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(text, encoding="utf-8")
    return f'importlib.import_module("zoo.catalog").find({name!r})'
