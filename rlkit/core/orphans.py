"""Ties a worker's life to its parent's. It imports little, so that it is in force before torch has loaded."""

import os
import signal
import threading
import time
from contextlib import suppress

import psutil


def follow_parent(pid: int) -> None:
    """Leave Ctrl-C to the parent, and exit when it is gone, even by SIGKILL."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(signal, "SIGBREAK"):  # Ctrl-Break, on Windows.
        signal.signal(signal.SIGBREAK, signal.SIG_IGN)

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        for child in psutil.Process().children(recursive=True):  # An env's own processes.
            with suppress(psutil.NoSuchProcess):
                child.kill()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
