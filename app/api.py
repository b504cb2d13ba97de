"""The pipeline as an iterator."""

from collections import deque
from collections.abc import Generator
from os import PathLike, fspath
from typing import Literal

from eyestream.collector.outputs import Output
from eyestream.inputs import Login
from eyestream.running.pipeline import Pipeline, Setup
from eyestream.shared.errors import InputError
from eyestream.shared.options import Options
from eyestream.shared.store import Address
from eyestream.sources import Sources, find_sources
from eyestream.tracks.metadata import SourceRecord
from eyestream.tracks.schema import Frame
from eyestream.vision.model_file import model_digest, read_model


def track(
    *inputs: str | PathLike[str],
    model: str | PathLike[str] | None = None,
    workers: int | None = None,
    redis: str | None = None,
    duration: float | None = None,
    start: float = 0.0,
    end: float | None = None,
    max_faces: int | None = None,
    min_eye_distance: float | None = None,
    mirrored: bool = False,
    smooth: bool = False,
    rate: float | None = None,
    decoder: Literal["cpu", "cuda"] = "cpu",
    transport: str = "tcp",
    ca_file: str | PathLike[str] | None = None,
) -> Generator[Frame, None, None]:
    """Every frame of these videos or cameras, as `eyestream track` would write it.

    The processes start with the first frame asked for, and stop when the iterator ends, is closed
    or is dropped.

    Args:
        inputs: Video files, folders, URLs of videos or cameras, or `webcam:N`.
        model: "default", "ipd", "bayes" or a file from `eyestream train`.
        workers: Worker processes. By default one, and more while they are all busy.
        redis: The URL of a Redis to use instead of a private one.
        duration: Seconds of wall-clock time after which cameras end.
        start: Skip a file's frames before this many seconds.
        end: Skip a file's frames from this many seconds on.
        max_faces: Keep only this many faces, the largest.
        min_eye_distance: The smallest face, as a fraction of the frame's short side.
        mirrored: The picture is a mirror image, as in a selfie.
        smooth: Calm jitter; saccades stay sharp.
        rate: Frames a second, for video without timing.
        decoder: "cuda" decodes on an NVIDIA card.
        transport: How RTSP packets travel: "tcp" or "udp".
        ca_file: A PEM file of authorities to trust, beside the system's.

    Returns:
        An iterator of `Frame`. Files come whole and in the order given, and cameras' frames as
        they arrive.

    Raises:
        UsageError: An argument is wrong.
        InputError: An input failed. It is raised after all the frames that could be read.

    Example:
        >>> for frame in eyestream.track("examples/sample.mp4", end=1.0):
        ...     for face in frame.faces:
        ...         print(frame.time, face.id, face.left.x, face.left.y)
    """
    options = Options(
        max_faces=max_faces,
        min_eye_distance=Options().min_eye_distance
        if min_eye_distance is None
        else min_eye_distance,
        mirrored=mirrored,
        smooth=smooth,
        start=start,
        end=end,
        rate=rate,
        decoder=decoder,
    )
    setup = Setup(read_model(model), workers, Address(redis) if redis else None, duration)
    sources = find_sources(
        inputs,
        model_digest(setup.model),
        options,
        Login(transport, ca_file=fspath(ca_file) if ca_file else None),
        private=True,
    )
    if not sources.jobs:
        raise _failure(sources.failures)
    return _frames(sources, setup)


def _frames(sources: Sources, setup: Setup) -> Generator[Frame, None, None]:
    ready: deque[Frame] = deque()
    failures, labels = list(sources.failures), sources.labels()
    with Pipeline(sources, Output(ready.extend), setup) as pipeline:
        for ended in pipeline.steps():
            while ready:
                yield ready.popleft()
            if ended and ended.record.problem:
                failures.append(SourceRecord(labels[ended.job.id], ended.record.problem))
    if failures:
        raise _failure(failures)


def _failure(failures: list[SourceRecord]) -> InputError:
    causes = "; ".join(f"{failure.name}: {failure.problem}" for failure in failures)
    return InputError(causes or "give a file, folder or camera to track")
