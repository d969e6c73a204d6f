"""A worker that stands still, so that several cases can each go on from where it is."""

import socket

import psutil

from etdrift.pool.child import Child, ForkServerDiedError
from etdrift.pool.fork_server import request_fork
from etdrift.pool.log import Log
from etdrift.pool.machine import free_memory

# An origin keeps its memory while other cases work, and a model may have six.
_SHARE_OF_FREE_MEMORY = 0.1


def has_room_for(child: Child) -> bool:
    try:
        return bool(psutil.Process(child.pid).memory_full_info().uss < _SHARE_OF_FREE_MEMORY * free_memory())
    except psutil.Error:  # its next call will say how it died
        return False


class Origin:
    def __init__(self, child: Child) -> None:
        """Takes the child's process, and gives it the first fork instead."""
        self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            child.stand_still(theirs)
        self._process = self.fork(child.log)
        self._process.swap(child)
        self._process.alive = False  # closing its socket ends it, and its children with it

    def fork(self, log: Log) -> Child:
        if child := request_fork(self._control, "fork", log):
            return child
        self._control.close()
        raise ForkServerDiedError("the worker that had the model died")

    def close(self) -> None:
        self._control.close()
        self._process.__exit__()
