"""Keep one camera connected, and publish its frames as they come."""

import logging
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import cycle
from secrets import token_hex
from threading import Event, Thread

import numpy as np

from eyestream.producers.decode.connection import Connection
from eyestream.producers.decode.containers import LoginRefused
from eyestream.producers.decode.luma import Converter
from eyestream.shared.cameras import Camera
from eyestream.shared.errors import InputError
from eyestream.shared.messages import Job, Run
from eyestream.shared.store import Store, Unreachable, jobs
from eyestream.shared.transport import place_at

log = logging.getLogger(__name__)

# Seconds before the next try. The longest still has rows flowing soon after a camera returns.
FIRST_BACKOFF, LAST_BACKOFF = 0.1, 1.5
# Cameras lock an account that fails often.
LOGIN_BACKOFF = 30.0
# When frames come in a burst, a pause this long for each lets a worker keep up with it.
BURST_FRAMES, BURST_PAUSE = 5, 0.003
# Seconds of frames passed over when Redis fails to take one, since each failure can take seconds.
# The collector gives the gap its `dropped` rows.
REDIS_PAUSE = 0.5

Ring = tuple[memoryview, Sequence[int]]


class CameraFeed:
    """Runs in a thread of its own from its creation until `stop` is set."""

    def __init__(self, camera: Camera, job: Job, store: Store, ring: Ring | None = None) -> None:
        self.camera, self.job = camera, job
        self.link, self.problem = "connecting", ""
        self.refused = False  # The login was wrong, and no frame has ever come.
        self.stop = Event()
        self._store = store
        self._memory = ring[0] if ring else None
        self._slots: Iterator[int | None] = cycle(ring[1] if ring else [None])
        self._thread = Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def _run(self) -> None:
        backoff, outage = FIRST_BACKOFF, ""
        while not self.stop.is_set():
            try:
                with closing(Connection(self.camera, self.job.options)) as connection:
                    self._publish(connection, outage)
            except InputError as error:
                if self.link == "running":
                    self.link, backoff, outage = "reconnecting", FIRST_BACKOFF, str(error)
                    self.problem = ""
                if str(error) != self.problem:
                    log.warning("%s: %s", self.camera.name, error)
                self.problem = str(error)
                refused = isinstance(error, LoginRefused)
                self.refused = refused and self.link == "connecting"
                self.stop.wait((LOGIN_BACKOFF if refused else backoff) * random.uniform(0.5, 1))
                backoff = min(2 * backoff, LAST_BACKOFF)

    def _publish(self, connection: Connection, outage: str) -> None:
        job, name, converter, retry_at = self.job, token_hex(6), None, 0.0
        for index, (stamp, wall_time, frame) in enumerate(connection.frames()):
            if self.stop.is_set():
                return
            self.link = "running"
            if wall_time < retry_at:
                continue
            size, shape, slot, pixels = (0, 0), (0, 0), None, np.empty(0, np.uint8)
            if frame:
                if not (converter and converter.fits(frame)):
                    shared = self._memory is not None
                    converter = Converter(frame, connection.pixel_aspect, job.options, shared)
                size, shape, slot = converter.size, converter.shape, next(self._slots)
                room = place_at(self._memory, slot, shape).pixels
                assert room is not None
                converter.convert(frame, room)
                pixels = room.reshape(-1)
            run = Run(
                model=job.model,
                options=job.options,
                first=index,
                times=(stamp,),
                size=size,
                shape=shape,
                slot=slot,
                connection=name,
                wall_time=wall_time,
                outage=outage,
            )
            try:
                if jobs.publish_live(self._store, job, run, pixels.data) >= BURST_FRAMES:
                    time.sleep(BURST_PAUSE)
            except (Unreachable, MemoryError):
                retry_at = time.time() + REDIS_PAUSE
