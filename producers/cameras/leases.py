"""A process's share of the cameras: take them by lease, keep them, and hand them over."""

import logging
import os
import random
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from math import ceil, inf
from threading import Event

from eyestream.producers.cameras.feed import CameraFeed, Ring
from eyestream.producers.cameras.roster import Roster
from eyestream.shared.cameras import Camera
from eyestream.shared.errors import EyestreamError
from eyestream.shared.messages import End, Job
from eyestream.shared.packing import digest
from eyestream.shared.store import Address, Store, Unreachable, cameras, jobs
from eyestream.shared.transport import SharedMemory

log = logging.getLogger(__name__)

# Seconds between renewals of the leases.
TICK = 0.5
# Seconds for the last frames to be analysed before a camera is ended or handed over.
SETTLE = 0.25

# Decoders yield to the roles after them. A camera has two threads, so under overload they would
# otherwise take nearly all the CPU, for frames that no worker or collector had time for.
NICENESS = 10

Wanted = Mapping[str, tuple[Camera, Job]]


def serve_roster(stop: Event, address: Address, roster: Roster, model: bytes) -> None:
    """Serve a fair share of a service's cameras until stopped."""
    os.nice(NICENESS)
    share = _Share(Store(address), model)

    def tick() -> None:
        wanted = roster.refresh(share.store)
        peers = cameras.count_peers(share.store, digest(*sorted(wanted)))
        shown = [(camera.name, camera.shown_url) for camera in roster.configured]
        share.store.heartbeat("producer", cameras=shown)
        share.balance(wanted, ceil(len(wanted) / peers))

    _tick_until(stop, inf, tick)
    with suppress(Unreachable):
        share.let_go(list(share.feeds), end=False)
    share.store.leave()


def serve_given(
    stop: Event,
    address: Address,
    given: Sequence[tuple[Camera, Job]],
    model: bytes,
    duration: float | None,
    memory: tuple[SharedMemory, Mapping[str, Sequence[int]]] | None = None,
) -> None:
    """Serve the cameras of a command line, and end their jobs after `duration` or when stopped."""
    os.nice(NICENESS)
    view = memory[0].map() if memory else memoryview(b"")
    rings = {name: (view, slots) for name, slots in memory[1].items()} if memory else {}
    share = _Share(Store(address), model, rings)
    wanted = {camera.name: (camera, job) for camera, job in given}

    def tick() -> None:
        for name, feed in share.feeds.items():
            if feed.refused:
                del wanted[name]
                share.failed.append(f"{name}: {feed.problem}")
        share.balance(wanted, len(wanted))
        if not wanted:
            stop.set()

    _tick_until(stop, time.monotonic() + (duration or inf), tick)
    share.failed += [
        f"{name}: {feed.problem or 'no frame came'}"
        for name, feed in share.feeds.items()
        if feed.link == "connecting"
    ]
    share.let_go(list(share.feeds), end=True)
    if share.failed and not given[0][1].private:  # `track` hears of them from its collector.
        stop.clear()
        raise EyestreamError("; ".join(share.failed))


def _tick_until(stop: Event, deadline: float, tick: Callable[[], None]) -> None:
    down = False
    while not stop.is_set() and time.monotonic() < deadline:
        try:
            tick()
            down = False
        except Unreachable as error:
            if not down:
                log.warning("%s Frames are dropped until it is back.", error)
            down = True
        stop.wait(min(TICK, deadline - time.monotonic()))


class _Share:
    def __init__(self, store: Store, model: bytes, rings: Mapping[str, Ring] | None = None) -> None:
        self.store, self._model, self._rings = store, model, rings or {}
        self.feeds: dict[str, CameraFeed] = {}
        self.failed: list[str] = []

    def balance(self, wanted: Wanted, share: int) -> None:
        self.let_go([name for name in self.feeds if name not in wanted], end=True)
        changed = [
            name
            for name, feed in self.feeds.items()
            if feed.camera != wanted[name][0] or not feed.alive
        ]
        self.let_go(changed or list(self.feeds)[share:], end=False)
        for name, feed in list(self.feeds.items()):
            state = jobs.keep_camera(self.store, feed.job, feed.link, feed.problem)
            if state == "taken" or (state == "missing" and not self._register(feed.job)):
                self.feeds.pop(name).stop.set()
        free = [name for name in wanted if name not in self.feeds]
        random.shuffle(free)
        for name in free:
            camera, job = wanted[name]
            if len(self.feeds) < share and self._register(job):
                self.feeds[name] = CameraFeed(camera, job, self.store, self._rings.get(name))

    def let_go(self, names: Sequence[str], end: bool) -> None:
        """Stop these cameras, and end their jobs or leave them to another producer."""
        for name in names:
            self.feeds[name].stop.set()
        if names:
            time.sleep(SETTLE)
        for name in names:
            feed = self.feeds[name]
            if end:
                never_ran = feed.link == "connecting"
                problem = (feed.problem or "no frame came") if never_ran else ""
                jobs.publish_end(self.store, feed.job, End(0, problem))
            jobs.release_camera(self.store, feed.job)
            del self.feeds[name]

    def _register(self, job: Job) -> bool:
        return jobs.register(self.store, job, self._model)
