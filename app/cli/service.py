"""The commands that run one role of the service: `produce`, `work` and `collect`."""

from pathlib import Path
from typing import Annotated

import typer

from eyestream.cli import options as o
from eyestream.cli.analysis import VideoAnalysis, with_analysis
from eyestream.shared.errors import UsageError


@with_analysis
def produce(
    analysis: VideoAnalysis,
    redis: o.Redis,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[INPUT...]", help="Without any, serve the service's cameras."),
    ] = None,
    config: Annotated[Path | None, o.option("config", "A TOML file of cameras.")] = None,
    camera_list: Annotated[
        Path | None, o.option("camera-list", "Keep a copy of Redis's camera list in this file.")
    ] = None,
    name: o.Name = None,
    duration: o.Duration = None,
    transport: o.Transport = o.TransportName.TCP,
    password_env: o.PasswordEnv = None,
    password_file: o.PasswordFile = None,
    ca_file: o.CaFile = None,
    budget: Annotated[
        int | None,
        o.option(
            "budget",
            "Wait while files have this many bytes in Redis.",
            parser=o.size,
            metavar="SIZE",
            show_default="64MB",
        ),
    ] = None,
    prefix: o.Prefix = o.PREFIX,
    monitor: o.Monitor = None,
    log_json: o.LogJson = False,
) -> None:
    """Decode files or cameras, and publish their frames."""
    from eyestream.cli.batch import report_failures
    from eyestream.inputs import Login
    from eyestream.producers.cameras.roster import Roster
    from eyestream.running import roles
    from eyestream.running.pipeline import BUDGET
    from eyestream.shared.cameras import read_cameras
    from eyestream.sources import find_sources
    from eyestream.vision.model_file import model_digest, read_model

    options = analysis.options()
    model_bytes = read_model(analysis.model)
    digest = model_digest(model_bytes)
    if not inputs:
        if name or options.start or options.end or password_env or password_file:
            raise UsageError("--name, --start, --end and the password options need an INPUT")
        roster = Roster(read_cameras(config) if config else [], digest, options)
        with roles.serving(store := o.connect(redis, prefix), monitor) as stop:
            return roles.produce_cameras(stop, store, roster, model_bytes, camera_list, duration)
    login = Login(transport.value, password_env, password_file, ca_file)
    sources = find_sources(inputs, digest, options, login, private=False, name=name)
    with roles.serving(store := o.connect(redis, prefix), monitor) as stop:
        failures = roles.produce(stop, store, sources, model_bytes, budget or BUDGET, duration)
    raise typer.Exit(report_failures(failures, len(sources.jobs) + len(sources.failures)))


def work(
    redis: o.Redis,
    workers: Annotated[int, o.option("workers", "Worker processes.", min=1, max=256)] = 1,
    prefix: o.Prefix = o.PREFIX,
    monitor: o.Monitor = None,
    log_json: o.LogJson = False,
) -> None:
    """Find eyes in published frames, until stopped."""
    from eyestream.running import roles

    with roles.serving(store := o.connect(redis, prefix), monitor) as stop:
        roles.work(stop, store, workers)


def collect(
    redis: o.Redis,
    output: Annotated[Path, o.option("output", "The folder for the tracks.", "-o")],
    format: o.Format = None,
    overwrite: o.Overwrite = False,
    rotate_time: o.RotateTime = None,
    rotate_size: o.RotateSize = None,
    prefix: o.Prefix = o.PREFIX,
    monitor: o.Monitor = None,
    log_json: o.LogJson = False,
) -> None:
    """Write each source's track to a folder, until stopped."""
    from eyestream.cli.outputs import choose_output
    from eyestream.collector.outputs import Folder
    from eyestream.running import roles

    chosen = choose_output(f"{output}/", format)
    store = o.connect(redis, prefix)
    folder = Folder(output, chosen.format, overwrite, o.rotation(rotate_time, rotate_size))
    with roles.serving(store, monitor) as stop:
        roles.collect(stop, store, folder)
