"""What a producer may open when a name comes from Redis, which others may be able to write to."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from eyestream.shared.cameras import WEBCAM, Camera
from eyestream.shared.errors import InputError

# Nothing but cameras' passwords has a reason to be in these.
ALWAYS_ALLOWED = ("EYESTREAM_CAMERA_*", "/run/cameras")


@dataclass(frozen=True, slots=True)
class Allowance:
    names: tuple[str, ...] = ()  # Absolute paths of files or folders, and patterns for the rest.
    media: tuple[Path, ...] = ()

    def check(self, camera: Camera) -> None:
        """Raise InputError if the camera names a variable, file or device that is not allowed."""
        allowed = (*ALWAYS_ALLOWED, *self.names)
        paths = [Path(name) for name in allowed if name.startswith("/")]
        device = camera.url if WEBCAM.fullmatch(camera.url) else ""
        files = [camera.password_file, camera.ca_file, device.startswith("/") and device]
        others = [camera.password_env, not device.startswith("/") and device]
        refused = [name for name in files if name and not _is_below(Path(name), paths)]
        refused += [
            name for name in others if name and not any(fnmatchcase(name, p) for p in allowed)
        ]
        if refused:
            raise InputError(
                f"its producer may not use {refused[0]}: start `produce` with --allow {refused[0]}"
            )

    def check_media(self, path: Path) -> None:
        """Raise InputError unless the file, with its links followed, is below a media folder."""
        if not _is_below(path, self.media):
            folders = ", ".join(map(str, self.media)) or "none was given"
            raise InputError(f"{path} is not below a producer's --media folder ({folders})")


def _is_below(path: Path, folders: Iterable[Path]) -> bool:
    if not path.is_absolute() or "\0" in str(path):
        return False
    real = Path(os.path.realpath(path))
    return any(real.is_relative_to(os.path.realpath(folder)) for folder in folders)
