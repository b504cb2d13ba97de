"""The commands that run one role of the service: `produce`, `work` and `collect`."""

import time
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
        typer.Argument(
            metavar="[INPUT...]",
            help="Without any, serve the service's cameras and submitted files.",
        ),
    ] = None,
    config: Annotated[Path | None, o.option("config", "A TOML file of cameras.")] = None,
    camera_list: Annotated[
        Path | None, o.option("camera-list", "Keep a copy of Redis's camera list in this file.")
    ] = None,
    media: Annotated[
        list[Path] | None,
        o.option(
            "media",
            "Read submitted files below this folder. May be repeated.",
            metavar="FOLDER",
            exists=True,
            file_okay=False,
        ),
    ] = None,
    allow: Annotated[
        list[str] | None,
        o.option(
            "allow",
            "Let cameras in Redis name this variable (or pattern), file, folder or webcam, beside "
            "EYESTREAM_CAMERA_* and /run/cameras. May be repeated.",
            metavar="NAME",
        ),
    ] = None,
    decoders: Annotated[
        int | None,
        o.option("decoders", "Files decoded at once; by default the cores.", min=1, max=256),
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
            show_default="256MB",
        ),
    ] = None,
    sockets: o.Sockets = None,
    prefix: o.Prefix = o.PREFIX,
    monitor: o.Monitor = None,
    token: o.Token = None,
    log_json: o.LogJson = False,
) -> None:
    """Decode files or cameras, and publish their frames."""
    from eyestream.cli.closing import close
    from eyestream.inputs import Login
    from eyestream.producers.cameras.roster import Roster
    from eyestream.producers.decode.cuda import check_decoder
    from eyestream.running import roles
    from eyestream.running.pipeline import BUDGET
    from eyestream.shared.allowance import Allowance
    from eyestream.shared.cameras import read_cameras
    from eyestream.shared.processes import cores
    from eyestream.sources import find_sources
    from eyestream.vision.model_file import model_digest, read_model

    options, model = analysis.options(), read_model(analysis.model)
    check_decoder(options)
    producing = roles.Producing(model, budget or BUDGET, decoders or cores(), duration)
    if not inputs:
        if name or options.start or options.end or password_env or password_file or ca_file:
            raise UsageError(
                "--name, --start, --end, --ca-file and the password options need an INPUT"
            )
        names = (str(Path(each).absolute()) if "/" in each else each for each in allow or ())
        allowance = Allowance(tuple(names), tuple(folder.absolute() for folder in media or ()))
        roster = Roster(
            read_cameras(config) if config else [], model_digest(model), options, allowance
        )
        with roles.serving(
            store := o.connect(redis, prefix, for_work=True), monitor, token
        ) as stop:
            return roles.serve(stop, store, roster, allowance, camera_list, producing)
    began, login = time.monotonic(), Login(transport.value, password_env, password_file, ca_file)
    sources = find_sources(inputs, model_digest(model), options, login, private=False, name=name)
    with roles.serving(store := o.connect(redis, prefix, for_work=True), monitor, token) as stop:
        outcomes = roles.produce(stop, store, sources, producing)
    raise typer.Exit(close(sources, outcomes, time.monotonic() - began))


def work(
    redis: o.Redis,
    workers: Annotated[int, o.option("workers", "Worker processes.", min=1, max=256)] = 1,
    sockets: o.Sockets = None,
    prefix: o.Prefix = o.PREFIX,
    monitor: o.Monitor = None,
    token: o.Token = None,
    log_json: o.LogJson = False,
) -> None:
    """Find eyes in published frames, until stopped."""
    from eyestream.running import roles

    with roles.serving(store := o.connect(redis, prefix, for_work=True), monitor, token) as stop:
        roles.work(stop, store, workers)


def collect(
    redis: o.Redis,
    output: Annotated[Path, o.option("output", "The folder for the tracks.", "-o")],
    format: o.Format = None,
    overwrite: o.Overwrite = False,
    events: Annotated[
        bool, o.option("events", "Also write NAME.events.csv beside each track.")
    ] = False,
    rotate_time: o.RotateTime = None,
    rotate_size: o.RotateSize = None,
    prefix: o.Prefix = o.PREFIX,
    monitor: o.Monitor = None,
    token: o.Token = None,
    log_json: o.LogJson = False,
) -> None:
    """Write each source's track to a folder, until stopped."""
    from eyestream.cli.outputs import choose_output
    from eyestream.collector.folder import Folder
    from eyestream.collector.service import CollectorService
    from eyestream.running import roles

    chosen = choose_output(f"{output}/", format)
    store = o.connect(redis, prefix, for_work=True)
    folder = Folder(
        output, chosen.format, overwrite, o.rotation(rotate_time, rotate_size), event_files=events
    )
    with roles.serving(store, monitor, token) as stop:
        CollectorService(stop, store, folder).run()
