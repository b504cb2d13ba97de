"""The `evaluate` command."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from eyestream.cli.analysis import MIN_EYE_DISTANCE, MinEyeDistance, Model
from eyestream.cli.options import Overwrite

PICTURES = (".png", ".jpg", ".jpeg", ".svg", ".pdf")


def evaluate(
    dataset: Annotated[
        Path,
        typer.Argument(
            metavar="DATASET", help="A folder of images with labels.csv, .eye or .pts files."
        ),
    ],
    model: Model = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    plot: Annotated[Path | None, typer.Option(help="Draw the cumulative error here.")] = None,
    worst: Annotated[Path | None, typer.Option(help="Draw the worst cases here.")] = None,
    min_eye_distance: MinEyeDistance = MIN_EYE_DISTANCE,
    overwrite: Overwrite = False,
) -> None:
    """Measure a model's accuracy on labelled images."""
    from eyestream.cli.steps import check_output, show_progress
    from eyestream.shared.durable import replace_file
    from eyestream.shared.errors import UsageError, require_extra
    from eyestream.shared.options import Options
    from eyestream.training import evaluation
    from eyestream.training.datasets import load_dataset
    from eyestream.vision.model_file import read_model
    from eyestream.vision.models import load_model

    options = Options(min_eye_distance=min_eye_distance)
    if plot and worst and plot.resolve() == worst.resolve():
        raise UsageError(f"--plot and --worst are both {plot}: give each its own file")
    for path in filter(None, (plot, worst)):
        require_extra("plot", "matplotlib", "drawing an evaluation")
        if path.suffix.lower() not in PICTURES:
            raise UsageError(f"{path}: end a picture's name with one of {', '.join(PICTURES)}")
        check_output(path, overwrite)
    samples = load_dataset(dataset)
    with show_progress() as progress:
        outcomes = evaluation.evaluate(load_model(read_model(model)), samples, options, progress)
    summary = evaluation.summarise(outcomes)
    names = {"dataset": str(dataset), "model": str(model or "bundled")}
    typer.echo(json.dumps(names | summary, indent=2) if as_json else _table(summary))
    if plot or worst:
        from eyestream.training import pictures

        title = f"{Path(model).name if model else 'The bundled model'} on {dataset.resolve().name}"
        for file, draw in ((plot, pictures.error_plot), (worst, pictures.worst_sheet)):
            if file:
                replace_file(file, pictures.encode(draw(outcomes, title), file.suffix))


def _table(summary: dict[str, Any]) -> str:
    faces, found = summary["faces"], summary["found"]
    lines = [
        f"Found {found} of {faces} labelled faces ({100 * found / faces:.1f}%).",
        "% of eyes within an error, in eye distances:",
    ]
    for group, title in (("all", "Missed faces counted"), ("found", "Missed faces left out")):
        eyes = summary["accuracy"][group]
        lines += ["", f"{title:22}" + "".join(f"{limit:>7}" for limit in eyes["worse"])]
        for eye, row in eyes.items():
            cells = (f"{'-':>7}" if value is None else f"{value:7.1f}" for value in row.values())
            lines.append(f"  {eye + ' eye':20}" + "".join(cells))
    return "\n".join(lines)
