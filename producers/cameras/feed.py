"""Keep one camera connected, and decode its frames as they come."""

import logging
import random
import time
from collections.abc import Callable
from contextlib import closing
from secrets import token_hex
from threading import Event, Thread

from eyestream.producers.cameras.backlog import Backlog, Frame
from eyestream.producers.decode.connection import Connection
from eyestream.producers.decode.luma import Converter
from eyestream.producers.decode.refusals import LoginRefused, Refused
from eyestream.shared.allowance import Allowance
from eyestream.shared.cameras import Camera
from eyestream.shared.errors import InputError
from eyestream.shared.messages import Job
from eyestream.shared.transport.memory import Memory

log = logging.getLogger(__name__)

# Seconds before the next try. The longest still has rows flowing soon after a camera returns.
FIRST_BACKOFF, LAST_BACKOFF = 0.1, 1.5
# Cameras lock an account that fails often.
LOGIN_BACKOFF = 30.0
# When frames come in a burst, a pause this long for each lets a worker keep up with it.
BURST_FRAMES, BURST_PAUSE = 5, 0.005


class CameraFeed:
    """Runs in a thread of its own from `start` until `stop` is set.

    A camera that came from Redis has an `allowance`, which it must keep to.
    """

    def __init__(
        self, camera: Camera, job: Job, memory: Memory, allowance: Allowance | None = None
    ) -> None:
        self.camera, self.job = camera, job
        self.backlog = Backlog(memory.give_back)
        self.on_frame: Callable[[], None] = lambda: None
        self.link, self.problem, self.problem_at = "connecting", "", 0.0
        self.refused = False  # Trying again will not help, and no frame has ever come.
        self.stop = Event()
        self.created, self.started = time.monotonic(), False
        self._memory, self._allowance = memory, allowance
        self._thread = Thread(target=self._run, daemon=True)
        self.notes: list[str] = []

    def start(self) -> None:
        self.started = True
        self._thread.start()

    @property
    def crashed(self) -> bool:
        return self.started and not self._thread.is_alive() and not self.stop.is_set()

    def _run(self) -> None:
        backoff, outage, logged = FIRST_BACKOFF, "", ""
        while not self.stop.is_set():
            try:
                if self._allowance:
                    self._allowance.check(self.camera)
                with closing(Connection(self.camera, self.job.options)) as connection:
                    self._decode(connection, outage)
            except InputError as error:
                if self.link == "running":
                    self.link, backoff, outage, logged = (
                        "reconnecting",
                        FIRST_BACKOFF,
                        str(error),
                        "",
                    )
                if str(error) != logged:
                    log.warning("%s: %s", self.camera.name, logged := str(error))
                self.problem, self.problem_at = str(error), time.monotonic()
                locks_out = isinstance(error, LoginRefused)
                self.refused = isinstance(error, Refused) and self.link == "connecting"
                self.stop.wait((LOGIN_BACKOFF if locks_out else backoff) * random.uniform(0.5, 1))
                backoff = min(2 * backoff, LAST_BACKOFF)

    def _decode(self, connection: Connection, outage: str) -> None:
        name, converter = token_hex(6), None
        for index, (stamp, wall_time, picture) in enumerate(connection.frames()):
            if self.stop.is_set():
                return
            if not index:
                self.link = "running"
                for note in (note for note in connection.notes if note not in self.notes):
                    log.warning("%s: %s", self.camera.name, note)
                    self.notes.append(note)
            size, block = (0, 0), None
            if picture:
                if not (converter and converter.fits(picture)):
                    converter = Converter(picture, connection.pixel_aspect, self.job.options)
                size, block = converter.size, self._memory.take((1, *converter.shape))
                converter.convert(picture, block.frames[0])
            frame = Frame(
                connection=name,
                outage=outage,
                index=index,
                time=stamp,
                wall_time=wall_time,
                size=size,
                block=block,
                since=time.monotonic(),
            )
            waiting = self.backlog.add(frame)
            self.on_frame()
            if block and waiting >= BURST_FRAMES:
                time.sleep(BURST_PAUSE)
