"""From a queued run, or a message of cameras' turns, to its results."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from eyestream.shared.errors import InputError
from eyestream.shared.messages import (
    MICROSECONDS,
    pack_result,
    unpack_capture,
    unpack_job,
    unpack_run,
)
from eyestream.shared.packing import pack, unpacking
from eyestream.shared.store import Shard, work
from eyestream.shared.transport.receiver import Receiver
from eyestream.tracks.schema import Sighting
from eyestream.vision.models import Luma
from eyestream.vision.tracking import TrackerState, step, track_run
from eyestream.workers.models import Models

# Seconds after which the rest of a turn is dropped, well inside the time that Redis allows it.
TURN_SECONDS = 0.1
PREVIEW_SIDE = 960


class Analyst:
    def __init__(self, models: Models, receiver: Receiver) -> None:
        self._models, self._receiver = models, receiver
        self.frames = 0

    def serve_run(self, shard: Shard, delivery: work.Delivery) -> None:
        try:
            run = unpack_run(delivery.fields.get(b"run", b""))
            job = unpack_job(run.job)
            received = self._receiver.receive(shard, delivery.fields.get(b"pixels", b""))
            if received and len(received.frames) != run.lead + len(run.times):
                raise InputError("a run message is malformed: it has too many or too few pixels")
        except InputError as error:
            # It has no frame numbers to give rows to, so its job fails, if it has one.
            shard.store.report(str(error))
            return work.settle(shard, delivery, problem=str(error))
        outcome = None
        try:
            self._models.load(job.model)
            if received and (model := self._models.get(job.model)):
                times = [time / MICROSECONDS for time in run.times]
                sightings = track_run(model, received.frames, run.lead, job.options, times=times)
                outcome = _packed(sightings, received.frames[0], run.size)
                self.frames += len(run.times)
        except InputError as error:
            outcome = pack_result(error=str(error))
        return work.settle(
            shard, delivery, outcome=outcome if received and received.is_intact() else None
        )

    def serve_turns(self, shard: Shard, delivery: work.Delivery) -> None:
        results: list[dict[str, Any]] = []
        try:
            with unpacking("cameras'", delivery.fields.get(b"turns", b"")) as message:
                deadline = time.monotonic() + TURN_SECONDS
                turns = [self._turn(shard, turn, deadline, results) for turn in message["turns"]]
                producer = str(message["producer"])
                reply = pack({"number": message["number"], "turns": turns})
        except InputError as error:
            shard.store.report(str(error))
            return work.finish_turns(shard, delivery)
        return work.finish_turns(shard, delivery, producer=producer, results=results, reply=reply)

    def _turn(
        self, shard: Shard, turn: Mapping[str, Any], deadline: float, results: list[dict[str, Any]]
    ) -> dict[str, Any]:
        """Adds a result for each frame, and returns what the producer needs for the next turn."""
        began, previewed = time.monotonic(), False
        state = TrackerState.unpack(turn["tracker"]) if turn["tracker"] else None
        for packed, place in zip(turn["captures"], turn["pixels"], strict=True):
            results.append(result := {"job": str(turn["job"]), "capture": packed, "outcome": b""})
            try:
                capture = unpack_capture(packed)
                job = unpack_job(capture.job)
                model = self._models.get(job.model) if time.monotonic() < deadline else None
                if not (model and (received := self._receiver.receive(shard, place))):
                    continue
                image, seconds = received.frames[0], capture.times[0] / MICROSECONDS
                sighting, after = step(
                    model, image, state, job.options, scan=received.scan, time=seconds
                )
                if turn["preview"] and not previewed and received.scan is not False:
                    result["preview"], previewed = _preview(image, sighting), True
                if received.is_intact():
                    result["outcome"], state = _packed([sighting], image, capture.size), after
                    self.frames += 1
            except InputError as error:
                result["outcome"] = pack_result(error=str(error))
        return {
            "tracker": state.pack() if state else b"",
            "faces": [
                ((f.left.x + f.right.x) / 2, (f.left.y + f.right.y) / 2, f.interocular_distance)
                for f in (state.faces if state else ())
            ],
            "seconds": time.monotonic() - began,
            "previewed": previewed,
        }


def _packed(sightings: Sequence[Sighting], image: Luma, size: tuple[int, int]) -> bytes:
    """The sightings in `image`, in the coordinates of a frame of this width and height."""
    if size != image.shape[::-1]:
        x, y = size[0] / image.shape[1], size[1] / image.shape[0]
        sightings = [sighting.scaled(x, y) for sighting in sightings]
    return pack_result(sightings)


def _preview(image: Luma, sighting: Sighting) -> bytes:
    import cv2  # Takes 50 ms, and most workers never need it.

    step = -(-max(image.shape) // PREVIEW_SIDE)
    size = (image.shape[1] // step, image.shape[0] // step)
    _, jpeg = cv2.imencode(".jpg", cv2.resize(image, size, interpolation=cv2.INTER_AREA))
    return pack({"jpeg": jpeg.tobytes(), "result": _packed([sighting], image, size)})
