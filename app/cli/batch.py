"""Run `track`'s sources to their output, and say how each one fared."""

import logging
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from threading import Thread

from eyestream.cli.blink_table import blink_table
from eyestream.cli.outputs import Output, RowStream
from eyestream.cli.progress import Meter
from eyestream.collector.destinations import Destination, Folder, Table
from eyestream.collector.track_file import Rotation
from eyestream.running.pipeline import Pipeline, Setup
from eyestream.shared.errors import InputError, UsageError
from eyestream.sources import Sources
from eyestream.tracks.metadata import SourceRecord
from eyestream.tracks.reading import read_frames
from eyestream.tracks.rows import rows_of
from eyestream.tracks.schema import Frame
from eyestream.vision.model_file import ModelFile

log = logging.getLogger(__name__)


def run_batch(
    sources: Sources,
    setup: Setup,
    output: Output,
    overwrite: bool,
    rotation: Rotation,
    blinks_path: Path | None,
) -> int:
    """Returns the exit status."""
    began, labels = time.monotonic(), sources.labels()
    summaries: dict[str, SourceRecord] = {}
    if not sources.jobs:
        return report_failures(sources.failures, len(sources.failures))
    if blinks_path and output.path and blinks_path.resolve() == output.path.resolve():
        raise UsageError(f"{blinks_path} is the output: give the blinks another name")
    if blinks_path and (method := ModelFile.unpack(setup.model).method) != "default":
        raise UsageError(f"--blinks needs eye states, which a model of method {method} lacks")
    try:
        with ExitStack() as stack:
            blinks = blinks_path and stack.enter_context(blink_table(blinks_path, overwrite))
            destination = _destination(sources, output, overwrite, rotation)
            stack.callback(destination.close)
            for job in sources.jobs:
                try:
                    if summary := destination.finished(job):
                        summaries[job.id] = summary
                except InputError as error:
                    summaries[job.id] = SourceRecord(job.name, str(error))
            skipped = list(summaries.values())
            to_do = replace(
                sources,
                files=[(job, place) for job, place in sources.files if job.id not in summaries],
                cameras=[
                    (camera, job) for camera, job in sources.cameras if job.id not in summaries
                ],
            )
            # Files may be skipped or resumed, so their blinks are read from the finished rows.
            as_they_come = output.is_stream or bool(sources.cameras)
            if to_do.jobs:
                on_frames = blinks if blinks and as_they_come else None
                _run(to_do, destination, setup, output, on_frames, summaries)
            destination.finish()
            if blinks and not as_they_come:
                written = [summaries[job.id] for job in sources.jobs if summaries[job.id].frames]
                for path in destination.paths([summary.name for summary in written]):
                    blinks(read_frames(path, output.format))
    except BrokenPipeError:  # The reader has all that it wants.
        return 0
    except KeyboardInterrupt:
        if not (output.is_stream or sources.cameras):
            log.info("interrupted; the same command goes on from here")
        raise
    failures = sources.failures + [
        SourceRecord(labels[job.id], summaries[job.id].problem)
        for job in sources.jobs
        if summaries[job.id].problem
    ]
    if any(summary.frames for summary in summaries.values()):
        log.info("%s", _closing_line(list(summaries.values()), skipped, time.monotonic() - began))
    return report_failures(failures, len(sources.jobs) + len(sources.failures))


def report_failures(failures: Sequence[SourceRecord], inputs: int) -> int:
    """Name each failure and its cause, and return the exit status."""
    if failures and inputs > 1:
        log.error("%d of %d inputs failed:", len(failures), inputs)
    for failure in failures:
        log.error("%s: %s", failure.name, failure.problem)
    return int(bool(failures))


def _destination(
    sources: Sources, output: Output, overwrite: bool, rotation: Rotation
) -> Destination:
    if output.path is None or output.is_stream:
        stream = RowStream(output)
        return Destination(lambda frames: stream.write(r for f in frames for r in rows_of(f)))
    if output.is_folder:
        return Folder(output.path, output.format, overwrite, rotation)
    return Table(output.path, output.format, sources.jobs, overwrite, rotation)


def _run(
    sources: Sources,
    destination: Destination,
    setup: Setup,
    output: Output,
    on_frames: Callable[[Sequence[Frame]], None] | None,
    summaries: dict[str, SourceRecord],
) -> None:
    rows_on_screen = output.path is None and sys.stdout.isatty()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with (
        Pipeline(sources, destination, setup, on_frames) as pipeline,
        closing(Meter(sources, setup.duration, bar=not rows_on_screen)) as meter,
    ):

        def end_cameras(number: int, _: object) -> None:
            signal.signal(number, signal.default_int_handler)  # A second one does not wait.
            Thread(target=pipeline.stop.set).start()

        # Ctrl-C is how a camera's track is meant to end, so its file is finished.
        for number in () if sources.files else (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, end_cameras)
        for ended in pipeline.steps():
            if ended:
                summaries[ended[0].id] = ended[1]
                meter.ended(*ended)
            else:
                meter.update(pipeline.collector)


def _closing_line(
    summaries: Sequence[SourceRecord], skipped: Sequence[SourceRecord], seconds: float
) -> str:
    frames = sum(summary.frames for summary in summaries) - sum(done.frames for done in skipped)
    line = f"tracked {frames:,} frames in {seconds:.1f} s ({frames / seconds:,.0f} a second)"
    if dropped := sum(summary.counts.get("dropped", 0) for summary in summaries):
        line += f"; {dropped:,} were dropped"
    if done := sum(bool(summary.frames) for summary in skipped):
        line += f"; skipped {done} already done"
    return line
