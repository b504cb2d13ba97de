"""The `render` and `plot` commands."""

from pathlib import Path
from typing import Annotated

import typer

from eyestream.cli import options as o
from eyestream.shared.errors import UsageError, require_extra

Tracks = Annotated[Path, typer.Argument(help="A table from `track` or `collect`.")]
Source = Annotated[str | None, typer.Option(help="Which source, if the table has several.")]


def render(
    video: Annotated[Path, typer.Argument(help="The video that was tracked.")],
    tracks: Tracks,
    output: Annotated[Path, typer.Option("--output", "-o", help="The .mp4 file to write.")],
    source: Source = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Draw eyes, ids and states on a video."""
    from eyestream.cli.steps import check_output, show_progress
    from eyestream.pictures.render import render_video

    if output.suffix.lower() != ".mp4":
        raise UsageError(f"{output}: name the output .mp4")
    if output.resolve() == video.resolve():
        raise UsageError(f"{output} is the input: give the output another name")
    check_output(output, overwrite)
    with show_progress() as progress:
        render_video(video, tracks, source, output, progress)


def plot(
    tracks: Tracks,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .png, .svg or .pdf file.")],
    source: Source = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Plot eye positions and openness over time, with blinks and gaps marked."""
    require_extra("plot", "matplotlib", "`plot`")
    from eyestream.cli.steps import check_output
    from eyestream.pictures.plot import plot_track
    from eyestream.shared.durable import replace_file
    from eyestream.tracks.reading import read_source

    kind = output.suffix.lower().lstrip(".")
    if kind not in ("png", "svg", "pdf"):
        raise UsageError(f"{output}: name the output .png, .svg or .pdf")
    check_output(output, overwrite)
    replace_file(output, plot_track(read_source(tracks, source), kind))
