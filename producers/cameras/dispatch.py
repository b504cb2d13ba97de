"""Send the frames of a process's cameras in one shard to the workers, and keep their leases.

A camera has one turn with a worker at a time, which carries the tracker's state there and back.
So any worker can take it, frames are tracked in order, and cameras are served in rotation.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from math import inf
from threading import Event, Lock
from typing import Any

from eyestream.producers.cameras.backlog import STALE_SECONDS, Frame, capture_of
from eyestream.producers.cameras.feed import CameraFeed
from eyestream.shared import health
from eyestream.shared.errors import InputError
from eyestream.shared.messages import End
from eyestream.shared.packing import pack, unpacking
from eyestream.shared.store import Shard, Unreachable, cameras, members
from eyestream.shared.transport.sender import Route, Sender

# Seconds between rounds. Frames that come within one share every round trip on their way.
ROUND_SECONDS = 0.012
# A message holds about this many seconds of work, so that several workers can share a round.
MESSAGE_SECONDS = 0.008
# Seconds between tries while Redis is away.
OUTAGE_PAUSE = 0.1


@dataclass(slots=True, eq=False)
class _Leased:
    feed: CameraFeed
    spec: bytes
    in_turn: list[Frame] = field(default_factory=list)
    connection: str = ""  # What the tracker's state and the route are of.
    tracker: bytes = b""
    route: Route = field(default_factory=Route)
    seconds: float = 0.001  # A worker's time for one frame.
    preview_at: float = 0.0
    shown: tuple[object, ...] = ()  # The link, as `status` has it.
    end: End | None = None


@dataclass(slots=True)
class _Message:
    number: int
    stream: str
    cameras: list[_Leased] = field(default_factory=list)
    turns: list[dict[str, Any]] = field(default_factory=list)
    seconds: float = 0.0
    entry: bytes = b""
    sent: float = 0.0


class Dispatcher:
    """`run` needs a thread. Its shard's commands must fail at once in an outage."""

    def __init__(self, shard: Shard, sender: Sender, private: bool) -> None:
        self.shard, self._sender, self._private = shard, sender, private
        self.releases = -1  # Changes when a camera of this shard may have become free.
        self.lost_at = -inf  # When Redis last forgot this process and its leases.
        self._cameras: dict[str, _Leased] = {}
        self._with_frames: set[_Leased] = set()
        self._messages: dict[int, _Message] = {}
        self._numbers = count()
        self._previews: set[str] = set()
        self._renew_at = 0.0
        self._leasing, self._frame_came = Lock(), Event()

    @property
    def feeds(self) -> list[CameraFeed]:
        """With those that have been stopped, until their last frames are through."""
        return [camera.feed for camera in list(self._cameras.values())]

    def take(self, feeds: Sequence[CameraFeed]) -> None:
        """Lease those of the cameras that no other producer has."""
        with self._leasing:
            self._renew()
            taken = cameras.take(self.shard, [feed.job for feed in feeds])
            for feed in feeds:
                if feed.job.id in taken:
                    self._cameras[feed.job.id] = camera = _Leased(feed, pack(feed.job))
                    feed.on_frame = partial(self._note_frame, camera)

    def let_go(self, feed: CameraFeed, end: End | None) -> None:
        """Stop a camera. After its last frames its job is ended, or left to another producer."""
        if camera := self._cameras.get(feed.job.id):
            camera.end, self._renew_at = end, 0.0
            feed.stop.set()
            self._frame_came.set()

    def run(self, done: Event) -> None:
        while not done.is_set():
            health.beat()
            self._frame_came.clear()
            began = time.monotonic()
            try:
                with self._leasing:
                    if began >= self._renew_at:
                        self._renew()
                    if self._round():
                        self._round()
            except Unreachable:
                done.wait(OUTAGE_PAUSE)
            time.sleep(max(0.0, began + ROUND_SECONDS - time.monotonic()))
            if not self._with_frames:
                overdue = [message.sent + STALE_SECONDS for message in self._messages.values()]
                self._frame_came.wait(min([self._renew_at, *overdue]) - time.monotonic())

    def _note_frame(self, camera: _Leased) -> None:
        self._with_frames.add(camera)
        if not self._frame_came.is_set():
            self._frame_came.set()

    def _renew(self) -> None:
        streams = self._sender.streams(self.shard, "live")
        leases = members.renew(self.shard, private=self._private, streams=streams)
        if leases.new and self.releases >= 0:
            self.lost_at = time.monotonic()
        self._previews, self.releases = leases.previews, leases.releases
        for job_id in leases.held - self._cameras.keys():  # The reply to `take` was lost.
            cameras.release(self.shard, job_id, None)
        if lost := [camera for key, camera in self._cameras.items() if key not in leases.held]:
            taken = cameras.take(self.shard, [camera.feed.job for camera in lost])
            for camera in lost:
                camera.shown = ()
                if camera.feed.job.id not in taken:
                    self._forget(camera)
        self._show_links()
        stopping = [camera for camera in self._cameras.values() if camera.feed.stop.is_set()]
        for camera in stopping:
            if not (camera.in_turn or camera.feed.backlog):
                cameras.release(self.shard, camera.feed.job.id, camera.end)
                self._forget(camera)
        self._renew_at = time.monotonic() + (ROUND_SECONDS if stopping else members.HEARTBEAT)

    def _forget(self, camera: _Leased) -> None:
        camera.feed.stop.set()
        camera.feed.backlog.clear()
        del self._cameras[camera.feed.job.id]

    def _show_links(self) -> None:
        changed = {
            camera: link
            for camera in self._cameras.values()
            if (link := (camera.feed.link, camera.feed.problem, camera.feed.problem_at))
            != camera.shown
        }
        if changed:
            links = [
                cameras.Link(
                    camera.feed.job.id, state, problem, int(1000 * (time.monotonic() - at))
                )
                for camera, (state, problem, at) in changed.items()
            ]
            cameras.show_links(self.shard, links)
            for camera, link in changed.items():
                camera.shown = link

    def _round(self) -> bool:
        """Exchange what there is with Redis. True if that has freed a camera that has frames."""
        now, waiting = time.monotonic(), list(self._with_frames)
        overdue = [each for each in self._messages.values() if now - each.sent > STALE_SECONDS]
        if not (waiting or overdue):
            return False
        dropped = {camera: self._begin_turn(camera) for camera in waiting if not camera.in_turn}
        dropped = {camera: frames for camera, frames in dropped.items() if frames or camera.in_turn}
        messages = list(self._messages_for([camera for camera in dropped if camera.in_turn]))
        reply = None
        try:
            reply = self._exchange(dropped, messages, overdue)
        finally:
            if not reply or reply.lost:
                self._renew_at = 0.0
                for camera, frames in dropped.items():
                    self._drop(camera, frames + camera.in_turn)
        if reply.lost:
            return False
        for message, entry in zip(messages, reply.entries, strict=True):
            message.entry, message.sent, message.turns = entry, now, []
            self._messages[message.number] = message
        for packed in reply.replies:
            try:
                self._take_reply(packed)
            except InputError as error:  # Its frames will be withdrawn.
                self.shard.store.report(str(error))
        for number in reply.withdrawn:
            for camera in self._messages.pop(number).cameras if number in self._messages else ():
                self._sender.overdue(camera.route)
                self._drop(camera, camera.in_turn)
        return any(
            not camera.in_turn
            for camera in waiting
            if camera not in dropped and camera in self._with_frames
        )

    def _begin_turn(self, camera: _Leased) -> list[Frame]:
        """Returns the frames that were dropped before those of the turn."""
        self._with_frames.discard(camera)
        if self._cameras.get(camera.feed.job.id) is not camera:
            camera.feed.backlog.clear()
            return []
        dropped, camera.in_turn = camera.feed.backlog.take()
        if camera.feed.backlog:
            self._with_frames.add(camera)
        if camera.in_turn and camera.in_turn[0].connection != camera.connection:
            camera.connection, camera.tracker, camera.route = (
                camera.in_turn[0].connection,
                b"",
                Route(),
            )
        return dropped

    def _messages_for(self, turns: Sequence[_Leased]) -> Iterator[_Message]:
        filling: dict[str, _Message] = {}
        for camera in turns:
            job_id, frames = camera.feed.job.id, camera.in_turn
            blocks = [frame.block for frame in frames if frame.block]
            stream, places = self._sender.send_frames(self.shard, camera.route, blocks)
            if stream not in filling:
                filling[stream] = _Message(next(self._numbers), stream)
            turn = {
                "job": job_id,
                "tracker": camera.tracker,
                "captures": [pack(capture_of(camera.spec, [frame])) for frame in frames],
                "pixels": places,
                "preview": job_id in self._previews and time.monotonic() > camera.preview_at,
            }
            message = filling[stream]
            message.cameras.append(camera)
            message.turns.append(turn)
            message.seconds += camera.seconds * len(frames)
            if message.seconds > MESSAGE_SECONDS:
                yield filling.pop(stream)
        yield from filling.values()

    def _exchange(
        self, dropped: dict[_Leased, list[Frame]], messages: list[_Message], overdue: list[_Message]
    ) -> cameras.Exchanged:
        producer = self.shard.store.member
        return cameras.exchange(
            self.shard,
            jobs=[camera.feed.job.id for camera in dropped],
            dropped=[
                {"job": camera.feed.job.id, "capture": pack(capture_of(camera.spec, frames))}
                for camera, frames in dropped.items()
                if frames
            ],
            messages=[
                {
                    "stream": each.stream,
                    "turns": pack(
                        {"producer": producer, "number": each.number, "turns": each.turns}
                    ),
                }
                for each in messages
            ],
            overdue=[
                {"number": each.number, "stream": each.stream, "entry": each.entry}
                for each in overdue
            ],
        )

    def _take_reply(self, packed: bytes) -> None:
        with unpacking("worker's reply", packed) as reply:
            if not (message := self._messages.get(reply["number"])):
                return
            for camera, turn in zip(message.cameras, reply["turns"], strict=True):
                camera.tracker = turn["tracker"]
                camera.route.found(turn["faces"])
                camera.seconds += (turn["seconds"] / len(camera.in_turn) - camera.seconds) / 4
                if turn["previewed"]:
                    camera.preview_at = time.monotonic() + members.HEARTBEAT
                camera.feed.backlog.release(camera.in_turn)
                camera.in_turn = []
            del self._messages[message.number]

    def _drop(self, camera: _Leased, frames: list[Frame]) -> None:
        camera.feed.backlog.put_back(frames)
        camera.in_turn = []
        self._with_frames.add(camera)
