"""The names of the site's pages, and of the places in them. People keep these, so they never change."""

import os
import re
from dataclasses import dataclass
from urllib.parse import quote, urlencode

from etdrift.case import CaseKey
from etdrift.support.digests import digest

SITE_URL = "ETDRIFT_SITE_URL"
_NAME_LENGTH = 40


def anchor(key: CaseKey, layer: str | None = None) -> str:
    """The address of a case, or of one of its layers, within a run's page."""
    case = "/".join(_quoted(part) for part in (key[:2] if key.toolchain == "current" else key))
    return case if layer is None else f"{case}?layer={_quoted(layer)}"


def series_name(suite: str, key: CaseKey) -> str:
    """The digest keeps apart the names that are cut, or that differ only in case."""
    parts = (suite, *(key[:2] if key.toolchain == "current" else key))
    words = "-".join(re.sub(r"[^A-Za-z0-9.-]+", "_", part)[:_NAME_LENGTH] for part in parts)
    return f"{words.lstrip('._')}-{digest(suite, *key)[:8]}"


def run_page(run_id: str) -> str:
    return f"runs/{re.sub(r'[^A-Za-z0-9-]', '_', run_id)}.html"


@dataclass(frozen=True)
class SiteLinks:
    root: str  # empty, or with a slash at its end

    @classmethod
    def published(cls) -> "SiteLinks | None":
        url = os.environ.get(SITE_URL, "").strip().removesuffix("index.html")
        return cls(quote(url.rstrip("/"), safe=":/%@[]") + "/") if url else None

    @property
    def index(self) -> str:
        return f"{self.root}index.html"

    def run(self, run_id: str, key: CaseKey | None = None, layer: str | None = None) -> str:
        return self.root + run_page(run_id) + (f"#{anchor(key, layer)}" if key else "")

    def series(self, suite: str, key: CaseKey, run_id: str | None = None) -> str:
        night = f"#{urlencode({'run': run_id})}" if run_id else ""
        return f"{self.root}series/{series_name(suite, key)}.html{night}"


def _quoted(name: str) -> str:
    return quote(name, safe="", errors="replace")
