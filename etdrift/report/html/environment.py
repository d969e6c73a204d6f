"""The Jinja environment that every page shares. Whatever goes into it stays text."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from etdrift import __version__
from etdrift.report import figures, links, matrix, remarks, wording
from etdrift.report.html import assets, case_tables
from etdrift.report.html.night_data import MARKS
from etdrift.report.printable import printable


@cache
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
    shared.globals.update(wording=wording, remarks=remarks, matrix=matrix, figures=figures, links=links)
    shared.globals.update(assets=assets, case_tables=case_tables, marks=MARKS, version=__version__)
    return shared


def _as_text(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
