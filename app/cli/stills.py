"""Run `locate`'s images to their output."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from secrets import token_hex

from eyestream.cli.batch import report_failures
from eyestream.cli.outputs import RowStream, choose_output
from eyestream.cli.steps import check_output, show_progress
from eyestream.collector.track_file import TrackFile
from eyestream.producers.decode.stills import list_images, read_image
from eyestream.shared.errors import InputError, UsageError
from eyestream.shared.options import Options
from eyestream.tracker import Tracker
from eyestream.tracks.metadata import SourceRecord, describe
from eyestream.tracks.rows import rows_of
from eyestream.tracks.schema import Frame, status_of
from eyestream.vision.model_file import model_digest, read_model

# Fewer images are done before a progress bar could be read.
MANY = 50


def locate_images(
    inputs: Sequence[str],
    given_output: str | None,
    format: str | None,
    overwrite: bool,
    model: str | os.PathLike[str] | None,
    options: Options,
) -> int:
    """Returns the exit status."""
    digest = model_digest(read_model(model))
    found = {item: list_images(item) if Path(item).is_dir() else [Path(item)] for item in inputs}
    empty = [
        SourceRecord(item, "the folder holds no images")
        for item, paths in found.items()
        if not paths
    ]
    images = [path for paths in found.values() for path in paths]
    output = choose_output(given_output, format, filter(Path.exists, images))
    if output.is_folder:
        raise UsageError(f"{given_output} is a folder: `locate` writes one table")
    tracker = Tracker(
        model=model,
        max_faces=options.max_faces,
        min_eye_distance=options.min_eye_distance,
        mirrored=options.mirrored,
    )
    summaries = []
    try:
        with ExitStack() as stack:
            table: TrackFile | RowStream
            if output.path and not output.is_stream:
                check_output(output.path, overwrite)
                table = TrackFile(output.path, output.format, token_hex(12), live=False)
                table.open()
                stack.callback(table.discard)  # Nothing is left to discard once it is finished.
            else:
                table = RowStream(output)
            shown = len(images) >= MANY and isinstance(table, TrackFile)
            advance = shown and stack.enter_context(show_progress())("Locating", len(images))
            for path in images:
                frame, summary = _locate(path, tracker)
                table.write(rows_of(frame))
                summaries.append(summary)
                if advance:
                    advance()
            if isinstance(table, TrackFile) and any(summary.frames for summary in summaries):
                table.finish(None, describe("", digest, options, summaries))
    except BrokenPipeError:
        return 0
    failures = empty + [summary for summary in summaries if summary.problem]
    return report_failures(failures, len(empty) + len(summaries))


def _locate(path: Path, tracker: Tracker) -> tuple[Frame, SourceRecord]:
    name = os.fsencode(path).decode(errors="backslashreplace")
    try:
        image = read_image(path)
        tracker.reset()
        faces = tracker.update(image)
    except InputError as error:
        problem = str(error).removeprefix(f"{path}: ")
        return Frame(name, 0, 0.0, None, "error", ()), SourceRecord(name, problem)
    status = status_of(faces)
    summary = SourceRecord(name, "", 1, {status: 1}, image.shape[1], image.shape[0])
    return Frame(name, 0, 0.0, None, status, faces), summary
