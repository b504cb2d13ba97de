"""Child processes that never outlive their parent.

A child is a fresh interpreter, so there is no fork after threads and no second import of the user's
script. Its arguments come through a pipe, where no other user can read a password, and the end of
that pipe tells it to stop.
"""

import logging
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib import import_module
from threading import Event, Thread

from eyestream.shared.errors import EyestreamError
from eyestream.shared.logs import start_logging

log = logging.getLogger(__name__)

# A child that is told to stop finishes its run within this time, or is killed.
DRAIN_SECONDS = 20
# Libraries would each start a thread per core; eyestream scales by processes.
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM", "NUMBA_NUM_THREADS"), "1"
)
# glibc would give each run's buffers back to the system, and fault their pages in for the next.
_KEEP_BUFFERS = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20)}
_MAIN = "from eyestream.shared.processes import _run_child; _run_child()"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Child:
    """Runs `function(stop, *arguments)`, where `function` is named as "module:name"."""

    def __init__(
        self, role: str, function: str, *arguments: object, inherit: Sequence[int] = ()
    ) -> None:
        self.role, self._inherit = role, inherit
        level = logging.getLogger("eyestream").getEffectiveLevel()
        self._call = pickle.dumps((level, function, pickle.dumps(arguments)))
        self.start()

    def start(self) -> None:
        paths = os.pathsep.join(filter(None, sys.path))
        # Ctrl-C reaches the whole process group. Children inherit this mask and wait to be told.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _MAIN, f"eyestream-{self.role}"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=self._inherit,
                env=_KEEP_BUFFERS | dict(os.environ) | _ONE_THREAD | {"PYTHONPATH": paths},
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        # A large call fills the pipe, and the parent has other children to start meanwhile.
        self._sender = Thread(target=self._send, args=(self.process,), daemon=True)
        self._sender.start()

    def ending(self) -> str | None:
        """How the child ended, or None while it runs."""
        code = self.process.poll()
        if code is None:
            return None
        return f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"

    def restart(self) -> None:
        log.warning("a %s %s; starting another", self.role, self.ending())
        stop_all([self], 0)
        self.start()

    def _send(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin
        with suppress(BrokenPipeError, ValueError):
            process.stdin.write(self._call)
            process.stdin.flush()


def stop_all(children: Iterable[Child], seconds: float = DRAIN_SECONDS) -> None:
    """Ask the children to stop, and kill those that have not after `seconds`."""
    children = list(children)
    deadline = time.monotonic() + seconds
    try:
        for child in children:
            child.process.terminate()
        for child in children:
            with suppress(subprocess.TimeoutExpired):
                child.process.wait(max(0, deadline - time.monotonic()))
    finally:
        for child in children:
            child.process.kill()
            child.process.wait()
            assert child.process.stdin
            with suppress(BrokenPipeError):
                child.process.stdin.close()


def stop_on(*signals: signal.Signals) -> Event:
    """An event that these signals set."""
    stop = Event()
    for number in signals:
        # A thread sets it, because the handler may have interrupted a holder of the event's lock.
        signal.signal(number, lambda *_: Thread(target=stop.set).start())
    return stop


def _run_child() -> None:
    try:
        level, function, arguments = pickle.load(sys.stdin.buffer)
    except (EOFError, pickle.UnpicklingError):  # The parent died while it was writing.
        return
    start_logging(level)
    module, name = function.split(":")
    target = getattr(import_module(module), name)
    stop = stop_on(signal.SIGTERM)
    Thread(target=_stop_with_parent, args=(stop,), daemon=True).start()
    status = 0
    try:
        target(stop, *pickle.loads(arguments))
    except EyestreamError as error:
        if not stop.is_set():
            log.error("%s", error)
            status = 1
    # Threads may be blocked in a camera's socket, and unloading the libraries takes 0.2 s.
    os._exit(status)


def _stop_with_parent(stop: Event) -> None:
    os.read(0, 1)
    stop.set()
    time.sleep(DRAIN_SECONDS)
    os._exit(1)
