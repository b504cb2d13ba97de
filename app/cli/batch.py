"""Run `track`'s sources to their output."""

import logging
import signal
import sys
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from threading import Thread

from eyestream.cli.closing import close
from eyestream.cli.event_tables import EventTables, TablePaths
from eyestream.cli.outputs import Destination, RowStream
from eyestream.cli.progress import Meter
from eyestream.collector.camera_file import Rotation
from eyestream.collector.folder import Folder
from eyestream.collector.outputs import Output, Table
from eyestream.running.outcomes import Outcome
from eyestream.running.pipeline import Pipeline, Setup
from eyestream.shared.errors import InputError, UsageError
from eyestream.shared.limits import allow_many_files
from eyestream.shared.packing import digest
from eyestream.sources import Sources
from eyestream.tracks.metadata import SourceRecord
from eyestream.tracks.rows import rows_of
from eyestream.vision.model_file import ModelFile

log = logging.getLogger(__name__)


def run_batch(
    sources: Sources,
    setup: Setup,
    chosen: Destination,
    overwrite: bool,
    rotation: Rotation,
    table_paths: TablePaths,
) -> int:
    """Returns the exit status."""
    began, outcomes = time.monotonic(), dict[str, Outcome]()
    if not sources.jobs:
        return close(sources, outcomes, 0)
    if table_paths.blinks and (method := ModelFile.unpack(setup.model).method) != "default":
        raise UsageError(f"--blinks needs eye states, which a model of method {method} lacks")
    if any(table_paths):
        folder = chosen.path if chosen.is_folder else None
        tracks = [folder / f"{job.name}.{chosen.format}" for job in sources.jobs] if folder else []
        table_paths.check([chosen.path, *tracks], may_exist=overwrite or bool(sources.cameras))
    allow_many_files()
    try:
        with ExitStack() as stack:
            output = _output(sources, chosen, overwrite, rotation, any(table_paths))
            stack.callback(output.close)
            tables = EventTables(output, chosen.format, sources.jobs, not chosen.is_folder)
            stack.callback(tables.close)
            tables.open(table_paths)
            to_do = _leave_out_finished(sources, output, outcomes)
            if to_do.jobs:
                signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
                rows_on_screen = chosen.path is None and sys.stdout.isatty()
                with (
                    Pipeline(to_do, output, setup, tables.add) as pipeline,
                    closing(Meter(to_do.files, setup.duration, bar=not rows_on_screen)) as meter,
                ):
                    _follow(pipeline, meter, output, outcomes, only_cameras=not to_do.files)
            output.complete()
            if any(table_paths):
                tables.finish()
    except BrokenPipeError:  # The reader has all that it wants.
        return 0
    except KeyboardInterrupt:
        if not chosen.is_stream:
            log.info("interrupted; the same command goes on from here")
        raise
    return close(sources, outcomes, time.monotonic() - began)


def _output(
    sources: Sources, chosen: Destination, overwrite: bool, rotation: Rotation, find_events: bool
) -> Output:
    if chosen.path is None or chosen.is_stream:
        stream = RowStream(chosen)
        return Output(
            lambda frames: stream.write(r for f in frames for r in rows_of(f)), find_events
        )
    if not chosen.is_folder:
        return Table(chosen.path, chosen.format, sources.jobs, overwrite, rotation, find_events)
    folder = Folder(chosen.path, chosen.format, overwrite, rotation, find_events=find_events)
    folder.in_order = find_events  # One table takes their events.
    folder.begin_batch(digest(chosen.format, *(job.origin for job in sources.jobs)))
    return folder


def _leave_out_finished(sources: Sources, output: Output, outcomes: dict[str, Outcome]) -> Sources:
    """The sources that are still to do. The others get their outcomes."""
    for job in sources.jobs:
        try:
            if record := output.finished(job):
                outcomes[job.id] = Outcome(record, str(output.path(record.name)), before=record)
        except InputError as error:
            outcomes[job.id] = Outcome(SourceRecord(job.name, str(error)))
    return replace(
        sources,
        files=[each for each in sources.files if each.job.id not in outcomes],
        cameras=[each for each in sources.cameras if each.job.id not in outcomes],
    )


def _follow(
    pipeline: Pipeline,
    meter: Meter,
    output: Output,
    outcomes: dict[str, Outcome],
    only_cameras: bool,
) -> None:
    def end_cameras(number: int, _: object) -> None:
        signal.signal(number, signal.default_int_handler)  # A second one does not wait.
        Thread(target=pipeline.stop.set).start()

    # Ctrl-C is how a camera's track is meant to end, so its file is finished.
    for number in (signal.SIGINT, signal.SIGTERM) if only_cameras else ():
        signal.signal(number, end_cameras)
    for ended in pipeline.steps():
        if ended:
            job, record, before = ended
            outcomes[job.id] = Outcome(record, str(output.path(record.name) or ""), before)
            meter.ended(job.id, record.frames)
        elif meter.due:
            held = pipeline.collector.held.values()
            meter.update((each.id, each.source.order.next, each.expected) for each in held)
