"""The `locate` command."""

from typing import Annotated

import typer

from eyestream.cli import options as o
from eyestream.shared.options import Options


def locate(
    inputs: Annotated[
        list[str], typer.Argument(metavar="IMAGE_OR_FOLDER...", help="Still images.")
    ],
    output: Annotated[
        str | None, typer.Option("--output", "-o", help="The table to write.")
    ] = None,
    format: o.Format = None,
    overwrite: o.Overwrite = False,
    model: o.Model = None,
    max_faces: o.MaxFaces = None,
    min_eye_distance: o.MinEyeDistance = o.MIN_EYE_DISTANCE,
    mirrored: o.Mirrored = False,
) -> None:
    """Find the eyes in still images."""
    from eyestream.cli.stills import locate_images

    options = Options(max_faces, min_eye_distance, mirrored)
    raise typer.Exit(locate_images(inputs, output, format, overwrite, model, options))
