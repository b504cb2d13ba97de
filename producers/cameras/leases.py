"""A process's share of the cameras: take them by lease, keep them, and hand them over."""

import logging
import os
import random
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from math import ceil, inf
from threading import Event
from typing import Any

from eyestream.producers.cameras.dispatch import Dispatcher
from eyestream.producers.cameras.feed import CameraFeed
from eyestream.producers.cameras.roster import CameraJob, Roster
from eyestream.shared import health
from eyestream.shared.errors import EyestreamError
from eyestream.shared.messages import End
from eyestream.shared.packing import digest
from eyestream.shared.processes import cores, run_threads
from eyestream.shared.store import Address, Store, Unreachable, cameras, members
from eyestream.shared.transport.sender import Sender
from eyestream.vision.model_file import model_digest

log = logging.getLogger(__name__)

# Decoders yield to the roles after them. A camera has two threads, so under overload they would
# otherwise take nearly all the CPU, for frames that no worker or collector had time for.
NICENESS = 10
# Seconds for which a camera waits for the workers to load its model, and compile its kernels.
MODEL_SECONDS = 60
# Seconds between looks while a camera waits so.
EAGER_LOOK = 0.05
# After Redis has lost the leases, their holders get this many seconds to take them again.
RETAKE_SECONDS = 2
# Seconds for which a producer that is told to stop tries to hand in its last frames.
LAST_FRAMES_SECONDS = 3


def serve_roster(
    stop: Event, address: Address, roster: Roster, model: bytes, processes: int
) -> None:
    """Serve a fair share of a service's cameras until stopped, as one of at least `processes`."""
    share = _Share(Store(address), model, private=False)
    configured = {camera.name: camera.shown_url for camera in roster.configured}
    listing = digest(configured) if configured else ""

    def balance() -> None:
        if listing:
            cameras.show_configured(share.store, listing, configured)
        share.balance(roster.refresh(share.store), listing, processes)

    def serve() -> None:
        share.repeat(balance, until=stop.is_set)
        share.let_go_of_all(stop, end=False)

    share.run(serve)


def serve_given(
    stop: Event,
    address: Address,
    given: Sequence[CameraJob],
    model: bytes,
    duration: float | None,
    needs_worker: bool = False,
) -> None:
    """Serve the cameras of a command line, and end their jobs after `duration` or when stopped."""
    private = given[0].job.private
    share = _Share(Store(address), model, private, needs_worker)
    wanted, failed = {each.job.id: each for each in given}, dict[str, str]()
    began, standing_by = inf, set[str]()

    def balance() -> None:
        nonlocal wanted, began
        for feed in share.feeds():
            if feed.refused:
                failed[feed.job.name] = feed.problem
                wanted = {key: each for key, each in wanted.items() if key != feed.job.id}
        share.balance(wanted)
        if all(feed.started for feed in share.feeds()):
            began = min(began, time.monotonic())
        for job_id in wanted.keys() - share.ever_held - standing_by:
            log.warning("%s: another producer has it; standing by", wanted[job_id].job.name)
            standing_by.add(job_id)

    def serve() -> None:
        share.repeat(
            balance,
            until=lambda: (
                stop.is_set() or not wanted or time.monotonic() > began + (duration or inf)
            ),
        )
        for job_id in wanted.keys() - share.ever_held:
            failed[wanted[job_id].job.name] = "another producer had it throughout"
        failed.update((feed.job.name, p) for feed in share.feeds() if (p := _ending(feed).problem))
        if not share.let_go_of_all(stop, end=True):
            stop.clear()
            raise EyestreamError(f"cannot reach Redis at {share.store.server} to end the cameras")

    share.run(serve)
    if failed and not private:  # `track` hears of them from its collector.
        stop.clear()
        raise EyestreamError("; ".join(f"{name}: {problem}" for name, problem in failed.items()))


def _ending(feed: CameraFeed) -> End:
    return End(problem=(feed.problem or "no frame came") if feed.link == "connecting" else "")


class _Share:
    def __init__(
        self, store: Store, model: bytes, private: bool, needs_worker: bool = False
    ) -> None:
        os.nice(NICENESS)
        self.store, self._needs_worker = store, needs_worker
        self.ever_held: set[str] = set()
        self._models = {model_digest(model): model}
        self._sender, self._member = Sender(), members.Member(store, "camera producer")
        self._dispatchers = {
            shard: Dispatcher(shard, self._sender, private) for shard in store.shards
        }
        self._done, self._cores = Event(), cores()
        self._looked_at: object = None  # How things stood when no more cameras were free.

    def run(self, serve: Callable[[], None]) -> None:
        def serve_and_finish() -> None:
            serve()
            self._done.set()

        loops = [partial(dispatcher.run, self._done) for dispatcher in self._dispatchers.values()]
        try:
            run_threads(self._done, [serve_and_finish, *loops])
        finally:
            self._member.leave()
            self._sender.memory.close()

    def feeds(self) -> list[CameraFeed]:
        """Those that have not been let go."""
        feeds = (feed for dispatcher in self._dispatchers.values() for feed in dispatcher.feeds)
        return [feed for feed in feeds if not feed.stop.is_set()]

    def repeat(self, balance: Callable[[], None], until: Callable[[], bool]) -> None:
        due = 0.0
        while not (until() or self._done.is_set()):
            health.beat()
            if time.monotonic() >= due:
                with suppress(Unreachable, MemoryError):
                    balance()
                eager = not all(feed.started for feed in self.feeds())
                due = time.monotonic() + (EAGER_LOOK if eager else members.HEARTBEAT)
            time.sleep(max(0.0, min(due - time.monotonic(), 0.1)))

    def balance(
        self, wanted: Mapping[str, CameraJob], listing: str | None = None, processes: int = 1
    ) -> None:
        """Serve all that is `wanted`, or divide it with the producers of the same `listing`."""
        for feed in self.feeds():
            if not (now_wanted := wanted.get(feed.job.id)):
                self._let_go(feed, _ending(feed))
            elif feed.crashed or (feed.camera, feed.job) != now_wanted[:2]:
                self._let_go(feed, None)
        others = self._heartbeat(peers=listing, configured=listing, shared=listing is not None)
        peers, feeds = others.peers or [self.store.member], self.feeds()
        # A handover interrupts a camera, so one more than an exact share may be kept.
        for feed in feeds[ceil(len(wanted) / len(peers)) :]:
            self._let_go(feed, None)
        each, extra = divmod(len(wanted), max(len(peers), processes))
        share = each + (peers.index(self.store.member) < extra)
        if len(feeds) < share:
            self._take(wanted, share - len(feeds))
        for feed in feeds:
            waited = time.monotonic() - feed.created > MODEL_SECONDS
            has_worker = others.workers.local or others.workers.remote or not self._needs_worker
            if not feed.started and (waited or (feed.job.model in others.models and has_worker)):
                feed.start()

    def let_go_of_all(self, stop: Event, end: bool) -> bool:
        """False if Redis was away until the producer had to stop."""
        for feed in self.feeds():
            self._let_go(feed, _ending(feed) if end else None)
        deadline = inf
        while any(dispatcher.feeds for dispatcher in self._dispatchers.values()):
            health.beat()
            if stop.is_set():
                deadline = min(deadline, time.monotonic() + LAST_FRAMES_SECONDS)
            if self._done.wait(0.01) or time.monotonic() > deadline:
                return False
        return True

    def _heartbeat(self, **facts: Any) -> members.HeartbeatReply:
        feeds = self.feeds()
        models = sorted({feed.job.model for feed in feeds})
        for model in models:
            if not members.share_model(self.store, model, self._models.get(model)):
                continue
            if model not in self._models and (found := members.fetch_model(self.store, model)):
                self._models[model] = found  # For when Redis restarts.
        host = self._sender.memory.host
        others = self._member.heartbeat(
            host=host, models=models, cameras=len(feeds), cores=self._cores, **facts
        )
        self._sender.workers = others.workers
        self._sender.memory.release_idle()
        return others

    def _take(self, wanted: Mapping[str, CameraJob], most: int) -> None:
        """Free cameras, from as few shards as may be, since each shard needs its own messages."""
        dispatchers, now = list(self._dispatchers.values()), time.monotonic()
        if any(now < each.lost_at + RETAKE_SECONDS for each in dispatchers):
            return
        circumstances = (wanted, most, [(each.releases, each.lost_at) for each in dispatchers])
        if circumstances == self._looked_at:
            return
        random.shuffle(dispatchers)
        for dispatcher in sorted(dispatchers, key=lambda each: -len(each.feeds)):
            held = {feed.job.id for feed in dispatcher.feeds}
            free = [
                each
                for key in wanted.keys() - cameras.served(dispatcher.shard) - held
                if self.store.shard(key) is dispatcher.shard and (each := wanted[key])
            ]
            while free and most > 0:
                random.shuffle(free)
                some, free, before = free[:most], free[most:], len(dispatcher.feeds)
                memory = self._sender.memory
                dispatcher.take(
                    [CameraFeed(camera, job, memory, allowed) for camera, job, allowed in some]
                )
                most -= len(dispatcher.feeds) - before
                self.ever_held |= {feed.job.id for feed in dispatcher.feeds}
        self._looked_at = circumstances if most else None

    def _let_go(self, feed: CameraFeed, end: End | None) -> None:
        self._dispatchers[self.store.shard(feed.job.id)].let_go(feed, end)
