"""The `train` command."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from eyestream.cli.options import Overwrite


class Method(StrEnum):
    IPD = "ipd"
    BAYES = "bayes"


def train(
    datasets: Annotated[
        list[Path],
        typer.Argument(
            metavar="DATASET", help="Folders of images with labels.csv, .eye or .pts files."
        ),
    ],
    method: Annotated[Method, typer.Option(help="Bagging IPD, or the Bayesian locator.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same model.")] = 0,
    classifiers: Annotated[
        int | None,
        typer.Option(min=1, max=200, show_default="5", help="For ipd: detectors for each eye."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Fit a model to labelled images."""
    from eyestream.cli.steps import check_output, show_progress, write_output
    from eyestream.shared.errors import UsageError
    from eyestream.shared.model_file import ModelFile
    from eyestream.training.bayes import fit_bayes
    from eyestream.training.datasets import load_dataset
    from eyestream.training.face_crops import training_faces
    from eyestream.training.ipd import BAGS, fit_ipd

    if classifiers and method != Method.IPD:
        raise UsageError(f"--classifiers is for --method ipd, not {method}")
    check_output(output, overwrite)
    samples = [sample for folder in datasets for sample in load_dataset(folder)]
    with show_progress() as progress:
        faces = training_faces(samples, ", ".join(map(str, datasets)), progress)
        if method == Method.IPD:
            parts = fit_ipd(faces, seed, progress, bags=classifiers or BAGS).pack()
        else:
            parts = fit_bayes(faces, seed, progress).pack()
        summary = f"learned from {len(faces)} of {len(samples)} labelled faces"
    write_output(output, ModelFile(method.value, parts).pack())
    typer.echo(f"Wrote {output}: {summary}", err=True)
