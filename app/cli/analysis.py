"""The options of every command that analyses images, declared once."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Any

from eyestream.cli import options as o
from eyestream.shared.options import Options


@dataclass(frozen=True)
class StillAnalysis:
    model: o.Model = None
    max_faces: o.MaxFaces = None
    min_eye_distance: o.MinEyeDistance = o.MIN_EYE_DISTANCE
    mirrored: o.Mirrored = False

    def options(self) -> Options:
        return Options(**{name: value for name, value in vars(self).items() if name != "model"})


@dataclass(frozen=True)
class VideoAnalysis(StillAnalysis):
    smooth: o.Smooth = False
    reuse: o.Reuse = True
    start: o.Start = 0.0
    end: o.End = None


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
