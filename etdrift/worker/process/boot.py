"""Run by path with a toolchain's Python, to become a fork server.

It loads the etdrift package by location: putting its folder on `sys.path` would show the toolchain
every other package of etdrift's own environment.
"""

import gc
import importlib
import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    # Imports create millions of objects that all stay alive; collecting among them is wasted time.
    gc.disable()
    spec = importlib.util.spec_from_file_location("etdrift", Path(__file__).parents[2] / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules["etdrift"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["etdrift"])
    importlib.import_module("etdrift.worker.process.fork_server").main()
