"""The command line. Its modules import the rest only when a command runs, to keep help quick."""

import logging
import sys
from typing import Annotated

import typer

from eyestream import __version__
from eyestream.cli import admin, evaluate, locate, pictures, queue, service, track, train
from eyestream.shared.errors import EyestreamError, UsageError
from eyestream.shared.logs import start_logging

app = typer.Typer(
    help="Per-frame eye tracks from video files and cameras.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They would print variables, and so passwords.
    rich_markup_mode=None,
)
for command in (
    *(track.track, locate.locate, pictures.render, pictures.plot),
    *(service.produce, service.work, service.collect),
    *(queue.submit, queue.jobs),
    *(admin.status, admin.cancel, admin.dashboard),
    *(train.train, evaluate.evaluate),
):
    app.command()(command)
app.add_typer(admin.source, name="source")


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"eyestream {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    start_logging()
    try:
        app(prog_name="eyestream")
    except EyestreamError as error:
        logging.getLogger(__name__).error("%s", error)
        sys.exit(2 if isinstance(error, UsageError) else 1)
