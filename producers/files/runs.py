"""Cut decoded frames into runs, by the video and the options alone."""

from collections.abc import Generator, Iterator
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from eyestream.producers.decode.luma import Converter
from eyestream.producers.decode.recording import Decoded, Recording
from eyestream.shared.messages import MAX_RUN_BYTES, Job, Run
from eyestream.shared.packing import pack
from eyestream.shared.transport.memory import Block, Memory

# Longer runs save detections; shorter ones save memory, and work lost with a worker.
RUN_FRAMES = 32
# A checksum reads one row in this many, which is one in each of a codec's smallest blocks.
CHECKED_ROWS = 4


def run_length(shape: tuple[int, ...]) -> int:
    """Frames of this height and width in a run, beside its lead frame."""
    return min(RUN_FRAMES, MAX_RUN_BYTES // (shape[-2] * shape[-1]) - 1)


class Cutter:
    """Cuts the frames that follow `before`, or a job's frames from its first.

    `skipped` frames of the file come before the job's first.
    """

    def __init__(
        self, job: Job, recording: Recording, memory: Memory, before: Decoded | None, skipped: int
    ) -> None:
        self._job, self._recording, self._memory = job, recording, memory
        self._last, self._skipped = before, skipped
        self._converter: Converter | None = None
        self.seam = 0  # The checksum of the last frame so far.
        if before:
            self._converter = Converter(before.frame, recording.pixel_aspect, job.options)
            pixels = np.empty(self._converter.shape, np.uint8)
            self._converter.convert(before.frame, pixels)
            self.seam = _checksum(before, pixels)

    def runs(self, frames: Iterator[Decoded]) -> Generator[tuple[Run, Block], None, None]:
        """Each run with its pixels. The block is then the caller's to give back."""
        spec, ahead = pack(self._job), next(frames, None)
        while ahead:
            converter, lead = self._converter, self._last
            if not (converter and converter.fits(ahead.frame)):
                converter = Converter(ahead.frame, self._recording.pixel_aspect, self._job.options)
                self._converter, lead = converter, None
            first, length, leads = ahead.number, run_length(converter.shape), int(bool(lead))
            block = self._memory.take((leads + length, *converter.shape))
            pixels, times, lost = block.frames, list[int](), list[int]()
            try:
                if lead:
                    converter.convert(lead.frame, pixels[0])
                while ahead and len(times) < length and converter.fits(ahead.frame):
                    converter.convert(ahead.frame, pixels[leads + len(times)])
                    if ahead.lost:
                        lost.append(len(times))
                    times.append(ahead.time)
                    self._last, ahead = ahead, next(frames, None)
            except BaseException:
                self._memory.give_back(block)
                raise
            assert self._last
            block.frames = pixels[: leads + len(times)]
            before, self.seam = self.seam, _checksum(self._last, block.frames[-1])
            run = Run(
                job=spec,
                first=first - self._skipped,
                times=times,
                size=converter.size,
                lead=leads,
                skipped=self._skipped,
                lost=lost,
                seam_before=before,
                seam_after=self.seam,
                problem=self._recording.problem,
            )
            yield run, block


def _checksum(decoded: Decoded, pixels: NDArray[np.uint8]) -> int:
    return crc32(pixels[::CHECKED_ROWS].tobytes(), crc32(b"%d %d" % decoded[:2]))
