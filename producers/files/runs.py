"""Cut decoded frames into runs, by the video and the options alone."""

from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager
from fractions import Fraction

import av

from eyestream.producers.decode.luma import Converter
from eyestream.producers.decode.recording import Decoded
from eyestream.shared.messages import Job, Run
from eyestream.shared.transport import Place

# Longer runs save detections; shorter ones save memory, and work lost with a worker.
RUN_FRAMES, RUN_BYTES, MIN_RUN_FRAMES = 32, 32 << 20, 4

Reserve = Callable[[int, tuple[int, int, int]], AbstractContextManager[Place]]


def run_length(shape: tuple[int, int]) -> int:
    return max(MIN_RUN_FRAMES, min(RUN_FRAMES, RUN_BYTES // (shape[0] * shape[1])))


def cut_runs(
    frames: Iterator[Decoded],
    job: Job,
    pixel_aspect: Fraction | None,
    shared: bool,
    reserve: Reserve,
    before: Decoded | None = None,
) -> Generator[tuple[Run, Place], None, None]:
    """Each run, in the place that `reserve` gives for its first frame and shape.

    Runs are counted from the first of `frames`, unless they go on from the frame `before`.
    """
    lead: av.VideoFrame | None = before.frame if before else None
    converter = None if lead is None else Converter(lead, pixel_aspect, job.options, shared)
    ahead = next(frames, None)
    skipped = ahead.number if ahead and not before else 0
    while ahead:
        if not (converter and converter.fits(ahead.frame)):
            converter, lead = Converter(ahead.frame, pixel_aspect, job.options, shared), None
        first, length, leads = ahead.number - skipped, run_length(converter.shape), int(bool(lead))
        with reserve(first, (leads + length, *converter.shape)) as place:
            pixels, times = place.pixels, list[int]()
            if lead and pixels is not None:
                converter.convert(lead, pixels[0])
            while ahead and len(times) < length and converter.fits(ahead.frame):
                if pixels is not None:
                    converter.convert(ahead.frame, pixels[leads + len(times)])
                times.append(ahead.time)
                lead, ahead = ahead.frame, next(frames, None)
            place.pixels = None if pixels is None else pixels[: leads + len(times)]
            run = Run(
                model=job.model,
                options=job.options,
                first=first,
                times=times,
                size=converter.size,
                shape=converter.shape,
                slot=place.slot,
                lead=leads,
                skipped=skipped,
            )
            yield run, place
