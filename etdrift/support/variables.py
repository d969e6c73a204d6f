"""Options that are read from the environment, written `${env:NAME}`.

A case keeps them as written. Only the worker that loads the model puts the values in.
"""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from etdrift.case import ModelSpec
from etdrift.errors import UserError

REFERENCE = re.compile(r"\$\{env:([A-Za-z_][A-Za-z0-9_]*)\}")


def texts_in(options: object) -> Iterator[str]:
    if isinstance(options, str):
        yield options
    elif isinstance(options, Mapping | list | tuple):
        for value in options.values() if isinstance(options, Mapping) else options:
            yield from texts_in(value)


def variables_in(options: object) -> list[str]:
    return [name for text in texts_in(options) for name in REFERENCE.findall(text)]


def read_variables(model: ModelSpec) -> dict[str, str]:
    """An empty variable counts as unset, since that is what CI gives for a secret that it withholds."""
    values = {name: os.environ.get(name, "") for name in variables_in(model.options)}
    if missing := [name for name, value in values.items() if not value]:
        raise UserError(
            f"the options of {model.name} read the environment variable {missing[0]}, which is "
            f"{'empty' if missing[0] in os.environ else 'not set'}; set it where etdrift runs"
        )
    return values


def resolved_options(model: ModelSpec) -> dict[str, Any]:
    values = read_variables(model)

    def resolved(value: Any) -> Any:
        if not variables_in(value):
            return value
        if isinstance(value, str):
            return REFERENCE.sub(lambda reference: values[reference[1]], value)
        if isinstance(value, Mapping):
            return {key: resolved(item) for key, item in value.items()}
        return type(value)(map(resolved, value))

    return dict(resolved(model.options))
