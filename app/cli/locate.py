"""The `locate` command."""

from typing import Annotated

import typer

from eyestream.cli import options as o
from eyestream.cli.analysis import StillAnalysis, with_analysis


@with_analysis
def locate(
    analysis: StillAnalysis,
    inputs: Annotated[
        list[str], typer.Argument(metavar="IMAGE_OR_FOLDER...", help="Still images.")
    ],
    output: Annotated[
        str | None, typer.Option("--output", "-o", help="The table to write.")
    ] = None,
    format: o.Format = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Find the eyes in still images."""
    from eyestream.cli.stills import locate_images

    model, options = analysis.model, analysis.options()
    raise typer.Exit(locate_images(inputs, output, format, overwrite, model, options))
