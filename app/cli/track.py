"""The `track` command."""

from pathlib import Path
from typing import Annotated

import typer

from eyestream.cli import options as o
from eyestream.cli.analysis import VideoAnalysis, with_analysis


@with_analysis
def track(
    analysis: VideoAnalysis,
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="INPUT...", help="Video files, folders, camera URLs or webcam:N."),
    ],
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", help="One table, or FOLDER/ for a file per source."),
    ] = None,
    format: o.Format = None,
    overwrite: o.Overwrite = False,
    blinks: Annotated[Path | None, typer.Option(help="Also write a table of blinks.")] = None,
    events: Annotated[Path | None, typer.Option(help="Also write a table of events.")] = None,
    name: o.Name = None,
    duration: o.Duration = None,
    transport: o.Transport = o.TransportName.TCP,
    password_env: o.PasswordEnv = None,
    password_file: o.PasswordFile = None,
    ca_file: o.CaFile = None,
    rotate_time: o.RotateTime = None,
    rotate_size: o.RotateSize = None,
    workers: Annotated[
        int | None, o.option("workers", "By default one, and more while they are all busy.")
    ] = None,
    redis: Annotated[
        str | None, o.option("redis", "Use this Redis instead of a private one.", metavar="URL")
    ] = None,
    sockets: o.Sockets = None,
    prefix: o.Prefix = o.PREFIX,
    log_json: o.LogJson = False,
) -> None:
    """Track eyes in videos and cameras, on this machine."""
    from eyestream.cli.batch import run_batch
    from eyestream.cli.event_tables import TablePaths
    from eyestream.cli.outputs import choose_output
    from eyestream.inputs import Login
    from eyestream.producers.decode.sequences import files_of
    from eyestream.running.pipeline import Setup
    from eyestream.shared.store import Address
    from eyestream.sources import find_sources
    from eyestream.vision.model_file import model_digest, read_model

    options = analysis.options()
    setup = Setup(
        read_model(analysis.model), workers, Address(redis, prefix) if redis else None, duration
    )
    login = Login(transport.value, password_env, password_file, ca_file)
    sources = find_sources(
        inputs, model_digest(setup.model), options, login, private=True, name=name
    )
    files = (
        path
        for file in sources.files
        if isinstance(file.location, Path)
        for path in files_of(file.location)
    )
    rotation = o.rotation(rotate_time, rotate_size)
    chosen = choose_output(output, format, files)
    raise typer.Exit(
        run_batch(sources, setup, chosen, overwrite, rotation, TablePaths(blinks, events))
    )
