"""The commands that look at a running service and change it."""

import logging
from typing import Annotated

import typer

from eyestream.cli import options as o
from eyestream.cli.analysis import VideoAnalysis, with_analysis
from eyestream.shared.errors import EyestreamError, UsageError

source = typer.Typer(help="Change the service's cameras.", no_args_is_help=True)


@source.command()
@with_analysis
def add(
    analysis: VideoAnalysis,
    name: Annotated[str, typer.Argument(help="The camera's name, and its file's.")],
    url: Annotated[str, typer.Argument(help="rtsp://, http:// or webcam:N.")],
    redis: o.Redis,
    transport: o.Transport = o.TransportName.TCP,
    password_env: o.PasswordEnv = None,
    password_file: o.PasswordFile = None,
    ca_file: o.CaFile = None,
    replace: Annotated[bool, typer.Option("--replace", help="Change an existing camera.")] = False,
    prefix: o.Prefix = o.PREFIX,
) -> None:
    """Add a camera. Its analysis options replace its producer's.

    A password's variable or file is read by producers, not here, and only if they allow it.
    """
    from eyestream.shared.cameras import Camera
    from eyestream.shared.packing import changed_options
    from eyestream.shared.store import cameras, members
    from eyestream.vision.model_file import model_digest, read_model

    if "://" in name:
        raise UsageError("give the camera's name first, and then its URL")
    options, model = analysis.options(), analysis.model and read_model(analysis.model)
    if options.start or options.end:
        raise UsageError("--start and --end are for files")
    camera = Camera(
        name=name,
        url=url,
        transport=transport.value,
        password_env=password_env,
        password_file=password_file,
        ca_file=ca_file,
        model=model_digest(model) if model else None,
        options=changed_options(options),
    )
    store = o.connect(redis, prefix)
    if model:
        members.share_model(store, model_digest(model), model)
    if not cameras.add(store, camera, replace):
        raise EyestreamError(f"there is already a camera {name}: give --replace to change it")


@source.command()
def remove(name: str, redis: o.Redis, prefix: o.Prefix = o.PREFIX) -> None:
    """Remove a camera. Its files stay."""
    from eyestream.shared.store import cameras, members
    from eyestream.shared.store.status import read_status
    from eyestream.shared.urls import redact

    store = o.connect(redis, prefix)
    if not cameras.remove(store, name):
        if name in read_status(store).cameras:
            raise EyestreamError(f"{name} is in a producer's configuration file: remove it there")
        raise EyestreamError(f"there is no camera {redact(name)}: see `eyestream source list`")
    if all(member["role"] == "worker" for member in members.read_members(store).facts):
        logging.getLogger(__name__).warning(
            "no producer or collector runs, so only Redis knows of this. If it restarts before "
            "one does, a producer's --camera-list brings %s back",
            name,
        )


@source.command("list")
def list_(redis: o.Redis, as_json: o.AsJson = False, prefix: o.Prefix = o.PREFIX) -> None:
    """List the cameras, without their logins."""
    import json

    from eyestream.cli.status_text import table
    from eyestream.shared.store.status import read_status

    listed = read_status(o.connect(redis, prefix)).cameras.items()
    if as_json:
        typer.echo(json.dumps([{"name": name, "url": url} for name, url in listed]))
    elif listed:
        typer.echo(table(("camera", "url"), listed))


def status(redis: o.Redis, as_json: o.AsJson = False, prefix: o.Prefix = o.PREFIX) -> None:
    """Show each source, each worker and the backlog."""
    from eyestream.cli.status_text import describe
    from eyestream.shared.store.status import read_status

    now = read_status(o.connect(redis, prefix))
    typer.echo(now.json() if as_json else describe(now))


def cancel(
    job: Annotated[str, typer.Argument(help="A job's name or id, or a folder of submitted files.")],
    redis: o.Redis,
    prefix: o.Prefix = o.PREFIX,
) -> None:
    """Cancel a job that is waiting or running. Its rows so far stay in a .partial file."""
    from pathlib import Path

    from eyestream.shared.messages import End
    from eyestream.shared.store import cameras, files, jobs
    from eyestream.shared.store.status import read_status

    store = o.connect(redis, prefix)
    now = read_status(store)
    unfinished = [each for each in jobs.list_jobs(store) if each.state not in jobs.ENDED_STATES]
    named = [each.id for each in unfinished if job in (each.id, each.name)]
    live = [each for each in now.sources if each.live and job in (each.job, each.name)]
    if len(ids := named + [str(each.job) for each in live]) > 1:
        raise UsageError(f"{job} names {len(ids)} jobs: give one of {', '.join(ids)}")
    if live:
        if not live[0].job or live[0].name in now.cameras or live[0].state != "no producer":
            raise EyestreamError(f"{job} is a camera: use `source remove`, or stop its producer")
        return cameras.finish(store, live[0].job, End())
    below = (
        each.id
        for each in unfinished
        if job and Path(each.input).is_relative_to(Path(job).resolve())
    )
    if not (named := named or list(below)):
        raise EyestreamError(
            f"there is no job {job} that is waiting or running: see `eyestream jobs`"
        )
    for job_id in reversed(named):  # The waiting ones first, or producers would start them.
        files.cancel(store, job_id)
    return None


def dashboard(
    redis: o.Redis,
    host: Annotated[
        str, o.option("host", "Any but a loopback address needs a token.")
    ] = "127.0.0.1",
    port: Annotated[int, o.option("port", "0 picks a free one.", min=0, max=65535)] = 8600,
    token: o.Token = None,
    prefix: o.Prefix = o.PREFIX,
    log_json: o.LogJson = False,
) -> None:
    """Serve a read-only page of the sources and workers, with /metrics."""
    import signal

    from eyestream.shared.processes import stop_on
    from eyestream.web.dashboard import check_exposure, serving_dashboard

    check_exposure(host, token)
    (store := o.connect(redis, prefix)).close()
    stop = stop_on(signal.SIGTERM, signal.SIGINT)
    with serving_dashboard(host, port, token, store.address):
        stop.wait()
