"""Stands in for the fresh process that runs a repro.py, whose imports take longer than all the rest."""

import os
import runpy
import sys
import tempfile
import traceback

from etdrift.repro.worker.script import read_run


def _run(script, hash_seed, variables=None):
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        if not (pid := os.fork()):
            os._exit(_as_main(script, output, variables or {}))
        exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        output.seek(0)
        return read_run(exit_code, output)


def _as_main(script, output, variables):
    for descriptor in (1, 2):
        os.dup2(output.fileno(), descriptor)
    os.environ.update(variables)
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(script.parent))
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as ended:
        return ended.code
    except BaseException:
        traceback.print_exc()
    return 1


class WarmScripts:
    run = staticmethod(_run)
