"""SIGHUP, as when ssh drops, ends a command as SIGTERM does."""

import os
import signal
from collections.abc import Callable


def on_hangup(action: Callable[[], object] = lambda: signal.raise_signal(signal.SIGTERM)) -> None:
    """Run `action` at the first SIGHUP. Under `nohup` the signal stays ignored."""
    terminals = [descriptor for descriptor in (1, 2) if os.isatty(descriptor)]

    def handle(*_: object) -> None:
        # The kernel and the shell each send one. A handler, unlike SIG_IGN, is not handed down to children.
        signal.signal(signal.SIGHUP, lambda *_: None)
        for descriptor in terminals:
            if not os.isatty(descriptor):
                # Every write to a terminal that has gone would raise.
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        action()

    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, handle)
