"""One set of warm workers for all the tests of a pytest process, since a fork server takes 15 s to start.

The fork servers always have the environment that the session began with, whichever test happens to start
them. So no test's variables reach another's workers, and the order of the tests does not matter. A test whose
workers must see a variable, or that looks at the fork servers themselves, starts `Workers()` of its own or
uses `etdrift_process`.
"""

import copy
import os
import threading
from contextlib import closing, contextmanager
from unittest import mock

from etdrift.pipeline import workers
from etdrift.pool.pool import Pool


class SessionPool(Pool):
    def __init__(self, variables):
        super().__init__()
        self._variables, self._patching = variables, threading.Lock()

    def server(self, *arguments, **keywords):
        with self._patching, mock.patch.object(os, "environ", self._variables):
            return super().server(*arguments, **keywords)


class SessionWorkers(workers.Workers):
    def start_pool(self):
        self.pool = self._held.enter_context(SessionPool(self._inherited))

    def equipped(self, case):
        alone = copy.copy(self)
        alone._launches = {}  # they depend on PATH, which a test may have changed
        return workers.Workers.equipped(alone, case)


@contextmanager
def session_workers():
    """Inside, `lasting_workers` and `local_workers` both give the session's."""
    with closing(SessionWorkers()) as shared, mock.patch.object(workers, "_open", [shared]):
        yield shared
