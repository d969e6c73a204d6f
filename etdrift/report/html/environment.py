"""The Jinja environment that every page shares. Whatever goes into it stays text."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from etdrift.report import matrix, remarks, wording
from etdrift.report.printable import printable


def environment() -> Environment:
    shared = Environment(
        loader=PackageLoader("etdrift.report.html"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_as_text,
    )
    shared.filters["arrows"] = lambda text: text.replace(" -> ", " \N{RIGHTWARDS ARROW} ")
    shared.globals.update(wording=wording, remarks=remarks, matrix=matrix)
    return shared


def _as_text(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
