"""Child processes that never outlive their parent.

A child is a fresh interpreter, so there is no fork after threads and no second import of the user's
script. Its arguments come through a pipe, where no other user can read a password, and the end of
that pipe tells it to stop.
"""

import logging
import os
import pickle
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib import import_module
from threading import Event, Thread

from eyestream.shared import health
from eyestream.shared.errors import EyestreamError, Interrupted
from eyestream.shared.limits import allow_many_files, cores
from eyestream.shared.logs import start_logging

__all__ = ["Child", "cores", "run_threads", "stop_all", "stop_on"]

log = logging.getLogger(__name__)

# Set by `--sockets`, and so inherited by child processes.
SOCKETS_VARIABLE = "EYESTREAM_SOCKETS"
# A child that is told to stop finishes its run within this time, or is killed.
DRAIN_SECONDS = 20
# A child says each second that it is well, once it has had this long to start.
START_SECONDS, SILENT_SECONDS = 30, 4
# Libraries would each start a thread per core; eyestream scales by processes.
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM", "NUMBA_NUM_THREADS"), "1"
)
# glibc would give each run's buffers back to the system, and fault their pages in for the next.
_KEEP_BUFFERS = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20)}
_MAIN = "from eyestream.shared.processes import _run_child; _run_child()"


class Child:
    """Runs `function(stop, *arguments)`, where `function` is named as "module:name"."""

    def __init__(self, role: str, function: str, *arguments: object) -> None:
        self.role = role
        level = logging.getLogger("eyestream").getEffectiveLevel()
        self._call = pickle.dumps((level, function, pickle.dumps(arguments)))
        self.start()

    def start(self) -> None:
        paths = os.pathsep.join(filter(None, sys.path))
        # Ctrl-C reaches the whole process group. Children inherit this mask and wait to be told.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        beats, writer = os.pipe()
        os.set_blocking(beats, False)
        self._beats = os.fdopen(beats, "rb", buffering=0)
        self._heard = time.monotonic() + START_SECONDS
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _MAIN, str(writer), f"eyestream-{self.role}"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=(writer,),
                env=_KEEP_BUFFERS | dict(os.environ) | _ONE_THREAD | {"PYTHONPATH": paths},
            )
        finally:
            os.close(writer)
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

    def is_healthy(self) -> bool:
        """Whether it has lately said that its loops are turning. Ask every few seconds."""
        if self._beats.read():
            self._heard = time.monotonic()
        return time.monotonic() < self._heard + SILENT_SECONDS

    def restart(self) -> None:
        log.warning("a %s %s; starting another", self.role, self.ending())
        stop_all([self], 0)
        self.start()

    def close(self) -> None:
        """Kill it, if it still runs."""
        self.process.kill()
        self.process.wait()
        self._beats.close()
        assert self.process.stdin
        with suppress(BrokenPipeError):
            self.process.stdin.close()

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
            child.close()


def stop_on(*signals: signal.Signals) -> Event:
    """An event that these signals set."""
    stop = Event()
    for number in signals:
        # A thread sets it, because the handler may have interrupted a holder of the event's lock.
        signal.signal(number, lambda *_: Thread(target=stop.set).start())
    return stop


def run_threads(stop: Event, loops: Iterable[Callable[[], None]]) -> None:
    """Run each loop in a thread, watched for its health, until all have returned.

    The first to fail sets `stop`, and its error is raised.
    """
    errors: list[BaseException] = []

    def run(loop: Callable[[], None]) -> None:
        try:
            with health.watched():
                loop()
        except BaseException as error:
            if not (stop.is_set() and isinstance(error, Interrupted)):
                errors.append(error)
            stop.set()

    threads = [Thread(target=run, args=(loop,), daemon=True) for loop in loops]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]


def _run_child() -> None:
    try:
        level, function, arguments = pickle.load(sys.stdin.buffer)
    except (EOFError, pickle.UnpicklingError):  # The parent died while it was writing.
        return
    start_logging(level)
    allow_many_files()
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
    beats = int(sys.argv[1])
    os.set_blocking(beats, False)
    while not select.select([0], [], [], 1)[0]:
        with suppress(OSError):  # Nobody reads them.
            if health.is_healthy():
                os.write(beats, b".")
    stop.set()
    time.sleep(DRAIN_SECONDS)
    os._exit(1)
