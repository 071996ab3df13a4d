"""Limits and defaults of the process that would otherwise cap the load."""

import ctypes
import platform
import resource
from contextlib import suppress

import gevent

_WANTED_DESCRIPTORS = 1 << 20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_process() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _WANTED_DESCRIPTORS)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    # gevent would keep a stack trace for every greenlet that it makes.
    gevent.config.track_greenlet_tree = False
    if platform.libc_ver()[0] == "glibc":
        # glibc would return each large reply's memory to the kernel, and fault it in again for the next.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
