"""For commands that work through images: progress bars, and files that are whole or absent."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from rich import progress
from rich.console import Console

from eyestream.shared.errors import EyestreamError, UsageError
from eyestream.shared.progress import Progress


@contextmanager
def show_progress() -> Iterator[Progress]:
    """A bar for each step on a terminal's standard error, and a line for each in a log."""
    console = Console(stderr=True)
    columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
    bars = progress.Progress(*columns, console=console, disable=not console.is_terminal)

    def start(step: str, total: int) -> Callable[[], object]:
        if bars.disable:
            console.print(f"{step} ({total})", markup=False, highlight=False)
        task = bars.add_task(step, total=total)
        return lambda: bars.advance(task)

    with bars if console.is_terminal else nullcontext():
        yield start


def check_output(path: Path, overwrite: bool) -> None:
    """Refuse, before the long work, an output that could not or should not be written."""
    if path.exists() and not path.is_file():  # Renaming onto a device would replace the device.
        raise UsageError(f"{path} is a folder, pipe or device: give a file's name")
    if path.exists() and not overwrite:
        raise UsageError(f"{path} exists: pass --overwrite to replace it")
    if not path.parent.is_dir():
        raise EyestreamError(f"{path}: there is no folder {path.parent}")
    if not os.access(path.parent, os.W_OK):
        raise EyestreamError(f"{path}: the folder {path.parent} cannot be written")
