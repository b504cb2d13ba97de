"""The `train` command."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from eyestream.cli.options import Overwrite


class Method(StrEnum):
    DEFAULT = "default"
    IPD = "ipd"
    BAYES = "bayes"


def train(
    datasets: Annotated[
        list[Path],
        typer.Argument(
            metavar="DATASET", help="Folders of images with labels.csv, .eye or .pts files."
        ),
    ],
    method: Annotated[
        Method, typer.Option(help="The bundled model's kind, Bagging IPD or the Bayesian locator.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same model.")] = 0,
    classifiers: Annotated[
        int | None,
        typer.Option(min=1, max=200, show_default="5", help="For ipd and default: the bags."),
    ] = None,
    backgrounds: Annotated[
        Path | None, typer.Option(help="For default: a folder of images without faces.")
    ] = None,
    clip: Annotated[
        list[Path] | None,
        typer.Option(help="For default: a video, with labels in the CSV of its name. Repeatable."),
    ] = None,
    effort: Annotated[
        float | None,
        typer.Option(min=0, max=4, show_default="1", help="For default: scales time and memory."),
    ] = None,
    checkpoints: Annotated[
        Path | None, typer.Option(help="For default: a folder from which a stopped run resumes.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Fit a model to labelled images."""
    # Before NumPy loads: its sums, and so the model's bytes, would vary with the number of cores.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from eyestream.cli.steps import check_output, show_progress
    from eyestream.shared.durable import replace_file
    from eyestream.shared.errors import UsageError
    from eyestream.training.datasets import load_dataset
    from eyestream.training.papers.bayes import fit_bayes
    from eyestream.training.papers.face_crops import training_faces
    from eyestream.training.papers.ipd import BAGS, fit_ipd
    from eyestream.vision.model_file import ModelFile

    if classifiers and method == Method.BAYES:
        raise UsageError(f"--classifiers is for --method ipd or default, not {method}")
    given = {"backgrounds": backgrounds, "clip": clip, "effort": effort, "checkpoints": checkpoints}
    for name, value in given.items():
        if value is not None and method != Method.DEFAULT:
            raise UsageError(f"--{name} is for --method default, not {method}")
    check_output(output, overwrite)
    samples = [sample for folder in datasets for sample in load_dataset(folder)]
    with show_progress() as progress:
        if method == Method.DEFAULT:
            from eyestream.training.default.recipe import describe, train_default

            model = train_default(
                samples,
                seed=seed,
                backgrounds=backgrounds,
                clips=clip or (),
                progress=progress,
                effort=1.0 if effort is None else effort,
                bags=classifiers or BAGS,
                checkpoints=checkpoints,
            )
            summary = describe(model, samples)
        else:
            faces = training_faces(samples, ", ".join(map(str, datasets)), progress)
            if method == Method.IPD:
                parts = fit_ipd(faces, seed, progress, bags=classifiers or BAGS).pack()
            else:
                parts = fit_bayes(faces, seed, progress).pack()
            model = ModelFile(method.value, parts)
            summary = f"learned from {len(faces)} of {len(samples)} labelled faces"
    replace_file(output, model.pack())
    typer.echo(f"Wrote {output}: {summary}", err=True)
