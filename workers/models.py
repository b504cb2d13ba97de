"""The models that a worker has loaded, with their kernels compiled."""

import fcntl
import os
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock

import numpy as np

from eyestream.shared import health
from eyestream.shared.errors import InputError
from eyestream.shared.options import Options
from eyestream.shared.store import Store, members
from eyestream.tracks.schema import Box, Eye, Face
from eyestream.vision.model_file import model_digest
from eyestream.vision.models import Model, load_model
from eyestream.vision.tracking import track_run

# Models kept ready beside those of cameras; a service seldom runs more at once.
KEPT_MODELS = 4
# The longest wait for another worker to compile the kernels; it may have been frozen.
COMPILE_SECONDS = 15
# No run or model takes this many seconds, even with kernels to compile on a crowded machine.
STUCK_SECONDS = 300


class Models:
    def __init__(self, store: Store) -> None:
        self._store, self._loading = store, Lock()
        self._loaded: dict[str, Model | str] = {}  # A damaged one has its error's message.
        self.wanted: Collection[str] = ()  # By cameras.

    def digests(self) -> list[str]:
        return list(self._loaded)

    def get(self, digest: str) -> Model | None:
        """None if it is not loaded. Raises InputError if it is damaged."""
        if isinstance(model := self._loaded.get(digest), str):
            raise InputError(model)
        return model

    def load(self, digest: str, data: bytes | None = None) -> None:
        """From Redis unless it is given. If it is gone, its job's producer will share it again."""
        if digest in self._loaded:
            return
        data = data or members.fetch_model(self._store, digest)
        health.beat(STUCK_SECONDS)
        with self._loading:
            if not data or digest in self._loaded:
                return
            try:
                if model_digest(data) != digest:
                    raise InputError("the model in Redis is not the one that the job names")
                with _after_first_compile():
                    self._loaded[digest] = _warmed_up(load_model(data))
            except InputError as error:
                self._loaded[digest] = str(error)
            for old in [each for each in self._loaded if each not in self.wanted][:-KEPT_MODELS]:
                del self._loaded[old]


def _warmed_up(model: Model) -> Model:
    noise = np.random.default_rng(0).integers(0, 256, (2, 96, 96), np.uint8)
    noise.setflags(write=False)  # As real frames are; Numba compiles for each kind.
    track_run(model, noise, 0, Options(min_eye_distance=0.25))
    model.follow(noise[0], [Face(Eye(64, 40), Eye(32, 40), Box(8, 8, 80, 80))])
    return model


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
