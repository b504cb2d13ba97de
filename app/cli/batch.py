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

from eyestream.cli.event_tables import blink_table
from eyestream.cli.outputs import Destination, RowStream
from eyestream.cli.progress import Meter
from eyestream.collector.outputs import Folder, Output, Table
from eyestream.collector.source import Source
from eyestream.collector.track_file import Rotation
from eyestream.running.pipeline import Pipeline, Setup
from eyestream.shared.errors import InputError, UsageError
from eyestream.sources import Sources
from eyestream.tracks.events import Event, events
from eyestream.tracks.metadata import SourceRecord
from eyestream.tracks.reading import read_frames
from eyestream.tracks.rows import rows_of
from eyestream.vision.model_file import ModelFile

log = logging.getLogger(__name__)


def run_batch(
    sources: Sources,
    setup: Setup,
    chosen: Destination,
    overwrite: bool,
    rotation: Rotation,
    blinks_path: Path | None,
) -> int:
    """Returns the exit status."""
    began, labels = time.monotonic(), sources.labels()
    summaries: dict[str, SourceRecord] = {}
    if not sources.jobs:
        return report_failures(sources.failures, len(sources.failures))
    if blinks_path and chosen.path and blinks_path.resolve() == chosen.path.resolve():
        raise UsageError(f"{blinks_path} is the output: give the blinks another name")
    if blinks_path and (method := ModelFile.unpack(setup.model).method) != "default":
        raise UsageError(f"--blinks needs eye states, which a model of method {method} lacks")
    try:
        with ExitStack() as stack:
            blinks = blinks_path and stack.enter_context(blink_table(blinks_path, overwrite))
            output = stack.enter_context(closing(_output(sources, chosen, overwrite, rotation)))
            for job in sources.jobs:
                try:
                    if summary := output.finished(job):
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
            found: dict[str, list[Event]] = {job.id: [] for job in sources.jobs}

            def gather(source: Source) -> None:
                # As when one table is read, the events that a source's end cuts off come last.
                last = not chosen.is_folder and source.ended
                found.setdefault("" if last else source.job.id, []).extend(source.chain.events)

            if to_do.jobs:
                _run(to_do, output, setup, chosen, gather if blinks else None, summaries)
            output.complete()
            if blinks and output.went_on:  # The chains did not see the rows of the earlier run.
                for path in output.paths(
                    [job.name for job in sources.jobs if summaries[job.id].frames]
                ):
                    blinks(events(read_frames(path, chosen.format)))
            elif blinks:
                blinks(event for some in found.values() for event in some)
    except BrokenPipeError:  # The reader has all that it wants.
        return 0
    except KeyboardInterrupt:
        if not (chosen.is_stream or sources.cameras):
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


def _output(sources: Sources, chosen: Destination, overwrite: bool, rotation: Rotation) -> Output:
    if chosen.path is None or chosen.is_stream:
        stream = RowStream(chosen)
        return Output(lambda frames: stream.write(r for f in frames for r in rows_of(f)))
    if chosen.is_folder:
        return Folder(chosen.path, chosen.format, overwrite, rotation)
    return Table(chosen.path, chosen.format, sources.jobs, overwrite, rotation)


def _run(
    sources: Sources,
    output: Output,
    setup: Setup,
    chosen: Destination,
    on_events: Callable[[Source], None] | None,
    summaries: dict[str, SourceRecord],
) -> None:
    rows_on_screen = chosen.path is None and sys.stdout.isatty()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with (
        Pipeline(sources, output, setup, on_events) as pipeline,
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
