"""Per-frame eye tracks from video files and cameras."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from eyestream.api import track
    from eyestream.shared.errors import EyestreamError, InputError, UsageError
    from eyestream.tracker import Tracker, locate
    from eyestream.tracks.schema import Box, Eye, Face, Frame

__all__ = [
    "Box",
    "Eye",
    "EyestreamError",
    "Face",
    "Frame",
    "InputError",
    "Tracker",
    "UsageError",
    "locate",
    "track",
]

# Lightest first: a name costs only the imports up to the module that holds it.
_MODULES = ("shared.errors", "tracks.schema", "api", "tracker")


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (import_module(f"{__name__}.{module}") for module in _MODULES)
    globals()[name] = next(vars(module)[name] for module in modules if name in vars(module))
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
