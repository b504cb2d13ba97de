"""The commands for the service's queue of files: `submit` and `jobs`."""

from typing import Annotated

import typer

from eyestream.cli import options as o
from eyestream.cli.analysis import VideoAnalysis, with_analysis


@with_analysis
def submit(
    analysis: VideoAnalysis,
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT...", help="Video files, folders or http(s) URLs.")
    ],
    redis: o.Redis,
    wait: Annotated[
        bool, typer.Option("--wait", help="Show progress until they have ended.")
    ] = False,
    name: o.Name = None,
    password_env: o.PasswordEnv = None,
    password_file: o.PasswordFile = None,
    ca_file: o.CaFile = None,
    prefix: o.Prefix = o.PREFIX,
    log_json: o.LogJson = False,
) -> None:
    """Queue recorded videos for the service's producers."""
    from eyestream.cli.submitting import submit_files
    from eyestream.inputs import Login
    from eyestream.sources import find_sources
    from eyestream.vision.model_file import model_digest, read_model

    options, model = analysis.options(), read_model(analysis.model)
    store = o.connect(redis, prefix, for_work=True)
    login = Login(password_env=password_env, password_file=password_file, ca_file=ca_file)
    sources = find_sources(inputs, model_digest(model), options, login, private=False, name=name)
    raise typer.Exit(submit_files(store, sources, model, login, wait))


def jobs(redis: o.Redis, as_json: o.AsJson = False, prefix: o.Prefix = o.PREFIX) -> None:
    """List the files that are running or waiting, and those that have ended."""
    import json
    from collections import Counter
    from datetime import timedelta

    from eyestream.cli.status_text import table
    from eyestream.shared.store.jobs import list_jobs

    listed = list_jobs(o.connect(redis, prefix))
    if as_json:
        return typer.echo(json.dumps([job._asdict() for job in listed]))
    if not listed:
        return typer.echo("No jobs.")
    rows = (
        (
            job.name,
            job.state,
            None if job.progress is None else f"{job.progress:.0%}",
            job.frames,
            None if job.seconds_left is None else timedelta(seconds=round(job.seconds_left)),
            job.id,
            job.track,
            "; ".join(filter(None, (job.cause, *job.notes))) or None,
        )
        for job in listed
    )
    typer.echo(table(("source", "state", "done", "frames", "left", "job", "track", "cause"), rows))
    counts = Counter(job.state for job in listed)
    return typer.echo("\n" + ", ".join(f"{count:,} {state}" for state, count in counts.items()))
