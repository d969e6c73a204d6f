"""The script that draws the charts, to be put into a page that has no network."""

from contextlib import suppress
from importlib.metadata import version

from etdrift.history.storage.files import write_text
from etdrift.support.user_cache import user_cache


def vega_script() -> str:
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
