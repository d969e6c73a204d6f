"""The script that draws the charts, to be put into a page that has no network."""

import os
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path

from etdrift.history.files import write_text


def vega_script() -> str:
    """Defines `vegaEmbed`. Bundling it takes seconds and 150 MB, so it is kept in the user's cache."""
    folder = Path(os.environ.get("ETDRIFT_CACHE") or user_cache_path("etdrift")).expanduser()
    cached = folder / f"vega-{version('vl-convert-python')}.js"
    with suppress(OSError, UnicodeError):
        if script := cached.read_text(encoding="utf-8"):
            return script
    import vl_convert

    script = vl_convert.javascript_bundle()  # type: ignore[call-arg]  # its stub lacks the default
    with suppress(OSError):
        write_text(cached, script)
    return script
