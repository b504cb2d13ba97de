"""Work through a list on every core, with the results in the list's order.

Threads start at once, but share the interpreter, so they gain little beyond two cores. A process
takes half a second to start. So each core has a thread, which hands its work to a child process
when the job is long enough to pay for one and the child is ready.
"""

import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Client, Connection, Listener
from queue import SimpleQueue
from threading import Event, Thread
from typing import Any, Generic, TypeVar

from eyestream.shared.processes import Child, cores, stop_all

Item = TypeVar("Item")
Result = TypeVar("Result")

# Seconds of work for each core from which child processes are started.
WORTH_A_PROCESS = 2.0
# A batch is about this many seconds of work, and at most this many items, since they may differ.
BATCH_SECONDS, LARGEST_BATCH = 0.02, 8
# Batches that may be done or under way for each core, while an earlier one is awaited.
AHEAD = 4


def in_order(
    prepare: Callable[[], Callable[[Item], Result]], items: Sequence[Item]
) -> Generator[Result, None, None]:
    """`map(prepare(), items)`, on every core. Close it to stop early.

    `prepare` is called once in each thread or process. It, the items and the results are pickled.
    """
    work = prepare()
    yield from map(work, items[:1])  # The first also loads whatever is needed.
    began = time.thread_time()
    second = [*map(work, items[1:2])]
    each = max(time.thread_time() - began, 1e-6)
    yield from second
    size = max(1, min(LARGEST_BATCH, int(BATCH_SECONDS / each)))
    starts = range(2, len(items), size)
    count = min(cores(), len(starts))
    if count < 2:
        yield from map(work, items[2:])
        return
    lanes = [_Lane(prepare) for _ in range(count)]
    idle: SimpleQueue[_Lane[Item, Result]] = SimpleQueue()
    for lane in lanes:
        idle.put(lane)

    def run(batch: Sequence[Item]) -> list[Result]:
        lane = idle.get()
        try:
            return lane.run(batch)
        finally:
            idle.put(lane)

    pool, pending, began = (
        ThreadPoolExecutor(count),
        deque[Future[list[Result]]](),
        time.monotonic(),
    )
    try:
        for start in starts:
            pending.append(pool.submit(run, items[start : start + size]))
            if len(pending) > AHEAD * count:
                yield from pending.popleft().result()
                left = (time.monotonic() - began) * (len(items) - start) / start
                if left > WORTH_A_PROCESS and not lanes[0].child:
                    for lane in lanes:
                        lane.start_child()
        for future in pending:
            yield from future.result()
    finally:
        stop_all([lane.child for lane in lanes if lane.child], seconds=0)
        pool.shutdown(cancel_futures=True)


class _Lane(Generic[Item, Result]):
    """One core's work: in the calling thread, or in a child once that is ready."""

    def __init__(self, prepare: Callable[[], Callable[[Item], Result]]) -> None:
        self._prepare, self._work = prepare, prepare()
        self.child: Child | None = None
        self._connection: Connection[Any, Any] | None = None  # Set when the child is ready.

    def start_child(self) -> None:
        listener = Listener(family="AF_UNIX")  # In a folder that only this user can enter.
        self.child = Child("worker", f"{__name__}:_serve", listener.address, self._prepare)

        def accept() -> None:
            with listener:
                self._connection = listener.accept()

        Thread(target=accept, daemon=True).start()

    def run(self, batch: Sequence[Item]) -> list[Result]:
        if connection := self._connection:
            with suppress(EOFError, OSError):  # If the child has died, this thread does the work.
                connection.send(batch)
                return list(connection.recv())
        return [*map(self._work, batch)]


def _serve(_: Event, address: str, prepare: Callable[[], Callable[[Any], Any]]) -> None:
    work = prepare()
    with suppress(EOFError, OSError), Client(address) as connection:
        while True:
            connection.send([*map(work, connection.recv())])
