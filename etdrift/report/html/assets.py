"""The scripts, the style and the packed data that a report holds, and that a site links."""

import base64
import gzip
import json
from contextlib import suppress
from dataclasses import fields
from functools import cache
from importlib.metadata import version
from pathlib import Path

from etdrift.history.storage.files import write_text
from etdrift.report.html.chart_data import MARKS
from etdrift.support.user_cache import user_cache

_FOLDER = Path(__file__).parent / "assets"
# A page in a folder cannot import modules, so these are joined into one script.
_SCRIPTS = (
    *("basics", "places", "cursor", "charts", "layers", "nights", "heat_map", "memory"),
    *("report", "series", "grid", "start"),
)


def source(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")


def page_script() -> str:
    parts = [f"const MARKS = {json.dumps(MARKS)};", *(source(f"{name}.js") for name in _SCRIPTS)]
    return _scoped("\n".join(parts))


@cache
def chart_script() -> str:
    """Defines `vegaEmbed`, and specifications whose colours are the page's variables, to follow its theme."""
    from etdrift.report.html import charts  # Altair is slow to import

    palette = charts.Palette(**{each.name: f"var(--{each.name})" for each in fields(charts.Palette)})
    specifications = {
        name: charts.specification(chart(palette), palette) for name, chart in charts.CHARTS.items()
    }
    return f"{_scoped(_vega_script())}\nwindow.specifications = {json.dumps(specifications)};"


def pack(record: object) -> str:
    """A large run has megabytes of records. A page unpacks those of a case when that is opened."""
    text = json.dumps(record, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=3, mtime=0)).decode()


def _vega_script() -> str:
    """Defines `vegaEmbed`. Bundling it takes seconds and 150 MB, so it is kept in the user's cache."""
    cached = user_cache() / f"vega-{version('vl-convert-python')}.js"
    with suppress(OSError, UnicodeError):
        if script := cached.read_text(encoding="utf-8"):
            return script
    import vl_convert

    script = vl_convert.javascript_bundle()  # type: ignore[call-arg]  # its stub lacks the default
    with suppress(OSError):
        write_text(cached, script)
    return script


def _scoped(script: str) -> str:
    return f'(() => {{"use strict";\n{script}\n}})();'
