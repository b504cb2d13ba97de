"""How far a batch has come: a bar on a terminal, and a line now and then in a log."""

import logging
import sys
import time
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from eyestream.producers.files.given import GivenFile

log = logging.getLogger(__name__)

BAR_SECONDS, LINE_SECONDS = 0.2, 5.0


class Meter:
    def __init__(self, files: Iterable[GivenFile], duration: float | None, bar: bool) -> None:
        # A file's frames are known only once it is open, so its size stands for its share.
        self._weights = {file.job.id: 1 + file.size for file in files}
        self._total, self._duration = sum(self._weights.values()), duration
        self._weight_done = self._frames_done = 0
        self._first: tuple[float, int, float] | None = None  # Time, frames and share, once running.
        self._bar: Any = None
        self._due = 0.0
        if bar and sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import BarColumn, Progress

            console = Console(stderr=True)
            columns = (BarColumn(), "{task.description}")
            self._bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
            self._task = self._bar.add_task("starting", total=None)
            self._bar.start()

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._due

    def ended(self, job_id: str, frames: int) -> None:
        self._weight_done += self._weights.get(job_id, 0)
        self._frames_done += frames

    def update(self, running: Iterable[tuple[str, int, int]]) -> None:
        """Each running job is its id, its frames so far, and those expected or 0."""
        now, frames, weight = time.monotonic(), self._frames_done, float(self._weight_done)
        for job_id, done, expected in running:
            frames += done
            if expected:
                weight += self._weights.get(job_id, 0) * min(1, done / expected)
        if not frames:
            return
        share = weight / self._total if self._total else 0.0
        self._due = now + (BAR_SECONDS if self._bar else LINE_SECONDS)
        if not self._first:
            self._first = now, frames, share
            return
        seconds = now - self._first[0]
        text = f"{frames:,} frames, {(frames - self._first[1]) / seconds:,.0f} a second"
        if self._duration and not self._total:
            share = min(1, seconds / self._duration)
        if share > self._first[2]:
            left = seconds * (1 - share) / (share - self._first[2])
            text = f"{share:.0%}: {text}, {timedelta(seconds=round(left))} left"
        if self._bar:
            self._bar.update(
                self._task, description=text, completed=share, total=1 if share else None
            )
        elif self._total:  # A camera would fill the log for months.
            log.info("%s", text)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
