"""The commands that look at a running service and change it."""

from typing import Annotated

import typer

from eyestream.cli import options as o
from eyestream.shared.errors import EyestreamError, UsageError

source = typer.Typer(help="Change the service's cameras.", no_args_is_help=True)
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@source.command()
def add(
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
    """Add a camera. A password's variable or file is read by producers, not here."""
    from eyestream.shared.cameras import Camera
    from eyestream.shared.store import cameras

    if "://" in name:
        raise UsageError("give the camera's name first, and then its URL")
    camera = Camera(name, url, transport.value, password_env, password_file, ca_file)
    if not cameras.add(o.connect(redis, prefix), camera, replace):
        raise EyestreamError(f"there is already a camera {name}: give --replace to change it")


@source.command()
def remove(name: str, redis: o.Redis, prefix: o.Prefix = o.PREFIX) -> None:
    """Remove a camera. Its files stay."""
    from eyestream.shared.store import cameras
    from eyestream.shared.store.status import read_status
    from eyestream.shared.urls import redact

    store = o.connect(redis, prefix)
    if not cameras.remove(store, name):
        if name in read_status(store).cameras:
            raise EyestreamError(f"{name} is in a producer's configuration file: remove it there")
        raise EyestreamError(f"there is no camera {redact(name)}: see `eyestream source list`")


@source.command("list")
def list_(redis: o.Redis, as_json: AsJson = False, prefix: o.Prefix = o.PREFIX) -> None:
    """List the cameras, without their logins."""
    import json

    from eyestream.cli.status_text import table
    from eyestream.shared.store.status import read_status

    listed = read_status(o.connect(redis, prefix)).cameras.items()
    if as_json:
        typer.echo(json.dumps([{"name": name, "url": url} for name, url in listed]))
    elif listed:
        typer.echo(table(("camera", "url"), listed))


def status(redis: o.Redis, as_json: AsJson = False, prefix: o.Prefix = o.PREFIX) -> None:
    """Show each source, each worker and the backlog."""
    from eyestream.cli.status_text import describe
    from eyestream.shared.store.status import read_status

    now = read_status(o.connect(redis, prefix))
    typer.echo(now.json() if as_json else describe(now))


def cancel(
    job: Annotated[str, typer.Argument(help="A source's name or its job's id, from `status`.")],
    redis: o.Redis,
    prefix: o.Prefix = o.PREFIX,
) -> None:
    """Cancel a job. Its rows so far stay in a .partial file."""
    from eyestream.shared.store import jobs
    from eyestream.shared.store.status import read_status

    store = o.connect(redis, prefix)
    now = read_status(store)
    found = {source.job: source for source in now.sources if job in (source.job, source.name)}
    if not found:
        raise EyestreamError(f"there is no job {job}: see `eyestream status`")
    if len(found) > 1:
        raise UsageError(f"{job} names {len(found)} jobs: give one of {', '.join(map(str, found))}")
    [(job_id, target)] = found.items()
    if not job_id or (
        target.live and (target.name in now.cameras or target.state != "no producer")
    ):
        raise EyestreamError(f"{job} is a camera: use `source remove`, or stop its producer")
    jobs.cancel(store, job_id)


def dashboard(
    redis: o.Redis,
    host: Annotated[
        str, o.option("host", "Any but a loopback address needs a token.")
    ] = "127.0.0.1",
    port: Annotated[int, o.option("port", "0 picks a free one.", min=0, max=65535)] = 8600,
    token: Annotated[
        str | None, o.option("token", "What visitors must give, as /?token=TOKEN.")
    ] = None,
    prefix: o.Prefix = o.PREFIX,
    log_json: o.LogJson = False,
) -> None:
    """Serve a read-only page of the sources and workers, with /metrics."""
    import signal

    from eyestream.shared.processes import stop_on
    from eyestream.shared.store import Address
    from eyestream.web.dashboard import check_exposure, serving_dashboard

    check_exposure(host, token)
    o.connect(redis, prefix).close()
    stop = stop_on(signal.SIGTERM, signal.SIGINT)
    with serving_dashboard(host, port, token, Address(redis, prefix)):
        stop.wait()
