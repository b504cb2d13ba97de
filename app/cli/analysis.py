"""The options of every command that analyses images, declared once."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, Literal

import typer

from eyestream.cli.options import option, time_option
from eyestream.shared.options import Options

MIN_EYE_DISTANCE = Options().min_eye_distance

Model = Annotated[
    str | None,
    option("model", "default, ipd or bayes, or a file from `train`.", metavar="NAME|FILE"),
]
MaxFaces = Annotated[int | None, option("max-faces", "Keep only this many faces, the largest.")]
MinEyeDistance = Annotated[
    float, option("min-eye-distance", "The smallest face, as a fraction of the short side.")
]
Mirrored = Annotated[bool, option("mirrored", "The picture is a mirror image, as in a selfie.")]
Smooth = Annotated[bool, option("smooth", "Calm jitter; saccades stay sharp.")]
Reuse = Annotated[
    bool,
    typer.Option("--reuse/--no-reuse", help="Follow eyes between detections, or detect always."),
]
Start = Annotated[float, time_option("start", "Skip a file's frames before this time.")]
End = Annotated[float | None, time_option("end", "Skip a file's frames from this time on.")]
Rate = Annotated[
    float | None, option("rate", "Frames a second, for video without timing.", metavar="FPS")
]
Decoder = Annotated[Literal["cpu", "cuda"], option("decoder", "cuda decodes on an NVIDIA card.")]


@dataclass(frozen=True)
class StillAnalysis:
    model: Model = None
    max_faces: MaxFaces = None
    min_eye_distance: MinEyeDistance = MIN_EYE_DISTANCE
    mirrored: Mirrored = False

    def options(self) -> Options:
        return Options(**{name: value for name, value in vars(self).items() if name != "model"})


@dataclass(frozen=True)
class VideoAnalysis(StillAnalysis):
    smooth: Smooth = False
    reuse: Reuse = True
    start: Start = 0.0
    end: End = None
    rate: Rate = None
    decoder: Decoder = "cpu"


def with_analysis(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command one option for each field of its `analysis` parameter's class."""
    parameters = dict(signature(command).parameters)
    group = parameters.pop("analysis").annotation
    added = [
        Parameter(field.name, Parameter.KEYWORD_ONLY, default=field.default, annotation=field.type)
        for field in fields(group)
    ]

    @wraps(command)
    def run(**given: Any) -> None:
        analysis = group(**{parameter.name: given.pop(parameter.name) for parameter in added})
        command(analysis=analysis, **given)

    whole = [*parameters.values(), *added]
    run.__signature__ = Signature(whole)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in whole}
    return run
