"""Run `locate`'s images to their output."""

import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from eyestream.cli.closing import report_failures
from eyestream.cli.outputs import Destination, RowStream, choose_output
from eyestream.cli.parallel import in_order
from eyestream.cli.steps import check_output, show_progress
from eyestream.collector.row_file import RowFile
from eyestream.producers.decode.folders import list_files, passed_over_note, printable
from eyestream.producers.decode.stills import SUFFIXES, read_image
from eyestream.shared.errors import InputError, UsageError
from eyestream.shared.options import Options
from eyestream.tracker import Tracker
from eyestream.tracks.metadata import SourceRecord, describe
from eyestream.tracks.rows import Row, rows_of
from eyestream.tracks.schema import Frame, status_of
from eyestream.vision.model_file import model_digest, read_model

log = logging.getLogger(__name__)

# Fewer images are done before a progress bar could be read.
MANY = 50
# Faces in less than this share of the images are few, and the closing line says what to try.
FEW_FACES = 0.5

Model = str | os.PathLike[str] | None


class _Images(NamedTuple):
    paths: list[Path]
    failures: list[SourceRecord]  # Folders that are empty or cannot be read.
    passed_over: Counter[str]


def locate_images(
    inputs: Sequence[str],
    given_output: str | None,
    format: str | None,
    overwrite: bool,
    model: Model,
    options: Options,
) -> int:
    """Write a row for each face in these images and folders. Returns the exit status."""
    began, digest = time.monotonic(), model_digest(read_model(model))
    images = _find_images(inputs)
    output = choose_output(given_output, format, filter(Path.exists, images.paths))
    if output.is_folder:
        raise UsageError(f"{given_output} is a folder: `locate` writes one table")
    records: list[SourceRecord] = []

    def metadata() -> bytes | None:
        return describe("", digest, options, records) if any(r.frames for r in records) else None

    try:
        with ExitStack() as stack:
            write = stack.enter_context(_table(output, overwrite, metadata))
            shown = len(images.paths) >= MANY and not output.is_stream
            advance = shown and stack.enter_context(show_progress())("Locating", len(images.paths))
            results = in_order(partial(_locator, model, options), images.paths)
            for rows, record in stack.enter_context(closing(results)):
                write(rows)
                records.append(record)
                if advance:
                    advance()
    except BrokenPipeError:
        return 0
    if any(record.frames for record in records):
        log.info("%s", _closing_line(records, time.monotonic() - began))
    if images.passed_over:
        log.info("%s", passed_over_note(images.passed_over, "an image"))
    failures = images.failures + [record for record in records if record.problem]
    return report_failures(failures, len(images.failures) + len(records))


def _find_images(inputs: Sequence[str]) -> _Images:
    images = _Images(paths=[], failures=[], passed_over=Counter())
    for given in map(Path, inputs):
        if not given.is_dir():
            images.paths.append(given)
            continue
        listing = list_files(given, SUFFIXES)
        images.paths.extend(listing.files)
        for error in listing.failures:
            images.failures.append(SourceRecord(printable(error.filename), str(error.strerror)))
        if listing.files:
            images.passed_over.update(listing.passed_over)
        elif not listing.failures:
            images.failures.append(SourceRecord(printable(given), "the folder holds no images"))
    return images


@contextmanager
def _table(
    output: Destination, overwrite: bool, metadata: Callable[[], bytes | None]
) -> Iterator[Callable[[list[Row]], None]]:
    """Takes rows. A file appears at the end, unless `metadata` then gives None."""
    if not output.path or output.is_stream:
        yield RowStream(output).write
        return
    check_output(output.path, overwrite)
    file = RowFile(output.path, output.format)
    file.lock()
    try:
        file.cut(0)
        yield file.write
        if described := metadata():
            file.publish(described)
    finally:
        file.discard()  # Nothing is left to discard once it is published.


def _locator(model: Model, options: Options) -> Callable[[Path], tuple[list[Row], SourceRecord]]:
    tracker = Tracker(
        model=model,
        max_faces=options.max_faces,
        min_eye_distance=options.min_eye_distance,
        mirrored=options.mirrored,
    )
    return partial(_locate, tracker)


def _locate(tracker: Tracker, path: Path) -> tuple[list[Row], SourceRecord]:
    name, origin = printable(path), printable(path.absolute())
    try:
        image = read_image(path)
        tracker.reset()
        faces = tracker.update(image)
    except InputError as error:
        record = SourceRecord(name, input=origin, problem=str(error).removeprefix(f"{path}: "))
        return [*rows_of(Frame(name, 0, 0.0, None, "error", ()))], record
    status, (height, width) = status_of(faces), image.shape
    record = SourceRecord(
        name, input=origin, frames=1, counts={status: 1}, width=width, height=height
    )
    return [*rows_of(Frame(name, 0, 0.0, None, status, faces))], record


def _closing_line(records: Sequence[SourceRecord], seconds: float) -> str:
    read = sum(record.frames for record in records)
    found = read - sum(record.counts.get("no_face", 0) for record in records)
    images = f"{read:,} image{'s' * (read > 1)} in {seconds:.1f} s"
    if found >= FEW_FACES * read:
        return f"found faces in {found:,} of {images}"
    share = f"faces in only {found:,} of" if found else "no face in"
    return f"found {share} {images}; for small faces, try a lower --min-eye-distance"
