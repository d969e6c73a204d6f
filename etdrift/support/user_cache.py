"""Where etdrift keeps what it can make again: toolchains, the chart library, an empty Prefect database."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def user_cache() -> Path:
    return Path(os.environ.get("ETDRIFT_CACHE") or user_cache_path("etdrift")).expanduser().absolute()
