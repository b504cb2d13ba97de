"""From a queued run or a camera's turn to its outcome."""

import fcntl
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eyestream.shared.errors import InputError
from eyestream.shared.messages import Run, pack_outcome, unpack_run
from eyestream.shared.options import Options
from eyestream.shared.store import Store, work
from eyestream.shared.transport import SharedMemory, frames_of
from eyestream.tracks.schema import Box, Eye, Face, Sighting
from eyestream.vision.model_file import model_digest, read_model
from eyestream.vision.models import Model, load_model
from eyestream.vision.tracking import TrackerState, step, track_run

# Models kept ready; a service seldom runs more at once.
KEPT_MODELS = 4
# Seconds after which the rest of a turn is dropped, well inside the time that Redis allows it.
TURN_SECONDS = 0.1
# The longest wait for another worker to compile the kernels; it may have been frozen.
COMPILE_SECONDS = 15


class _Gone(Exception):
    """The job has ended or the frames were dropped, and took the model or pixels along."""


class Analyst:
    def __init__(self, store: Store, memory: SharedMemory | None) -> None:
        self._store = store
        self._shared = memory.map() if memory else None
        self._at_hand: dict[str, bytes] = {}
        self._model = lru_cache(KEPT_MODELS)(self._load)
        self.frames = 0

    def warm_up(self, model: bytes | None) -> None:
        """Load a model and its kernels now, so that a camera's first frames need not wait."""
        data = model or read_model()
        self._at_hand[model_digest(data)] = data
        noise = np.random.default_rng(0).integers(0, 256, (2, 96, 96), np.uint8)
        noise.setflags(write=False)  # As real frames are; Numba compiles for each kind.
        with _after_first_compile():
            loaded = self._model(model_digest(data))
            track_run(loaded, noise, 0, Options(min_eye_distance=0.25))
            loaded.follow(noise[0], [Face(Eye(64, 40), Eye(32, 40), Box(8, 8, 80, 80))])

    def serve_run(self, delivery: work.Delivery) -> None:
        try:
            run = unpack_run(delivery.head)
            frames = self._frames(run, work.fetch_run(self._store, delivery))
        except InputError as error:
            return work.reject(self._store, delivery, str(error))
        except _Gone:
            return work.discard(self._store, delivery)
        try:
            sightings = track_run(self._model(run.model), frames, run.lead, run.options)
            outcome = _outcome(run, sightings)
        except InputError as error:
            outcome = pack_outcome(error=str(error))
        except _Gone:
            return work.discard(self._store, delivery)
        self.frames += len(run.times)
        return work.settle(self._store, delivery, outcome)

    def serve_turns(self, turns: Sequence[work.Turn]) -> int:
        """Returns how many turns are queued afterwards."""
        pixels = work.fetch_pixels(self._store, (frame for turn in turns for frame in turn.frames))
        return work.end_turns(self._store, [self._serve_turn(turn, pixels) for turn in turns])

    def _serve_turn(
        self, turn: work.Turn, pixels: Mapping[bytes, bytes | None]
    ) -> tuple[work.Turn, bytes, list[bytes]]:
        memory = TrackerState.unpack(turn.memory) if turn.memory else None
        deadline = time.monotonic() + TURN_SECONDS
        outcomes = []
        for delivery in turn.frames:
            outcome = b""
            try:
                run = unpack_run(delivery.head)
                if run.pixel_bytes and time.monotonic() < deadline:
                    image = self._frames(run, pixels.get(delivery.pixel_key, b""))[0]
                    known = memory if run.first else None  # A new connection starts afresh.
                    sighting, memory = step(self._model(run.model), image, known, run.options)
                    outcome = _outcome(run, [sighting])
                    self.frames += 1
            except InputError as error:
                outcome = pack_outcome(error=str(error))
            except _Gone:
                pass
            outcomes.append(outcome)
        return turn, memory.pack() if memory else b"", outcomes

    def _load(self, digest: str) -> Model:
        data = self._at_hand.get(digest) or work.fetch_model(self._store, digest)
        if data is None:
            raise _Gone
        return load_model(data)

    def _frames(self, run: Run, data: bytes | memoryview | None) -> NDArray[np.uint8]:
        if data is None:
            raise _Gone
        return frames_of(run, self._shared, data)


@contextmanager
def _after_first_compile() -> Iterator[None]:
    """Of workers that start together, let one fill the kernel cache while the others wait."""
    folder = os.open(Path(__file__).parent, os.O_RDONLY)
    try:
        mode, deadline = fcntl.LOCK_EX, time.monotonic() + COMPILE_SECONDS
        while time.monotonic() < deadline:
            try:
                fcntl.flock(folder, mode | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                mode = fcntl.LOCK_SH
                time.sleep(0.02)
        yield
    finally:
        os.close(folder)


def _outcome(run: Run, sightings: Sequence[Sighting]) -> bytes:
    """The sightings in the coordinates of the full frame, packed."""
    if run.size != run.shape[::-1]:
        x, y = run.size[0] / run.shape[1], run.size[1] / run.shape[0]
        sightings = [sighting.scaled(x, y) for sighting in sightings]
    return pack_outcome(sightings)
