"""A camera's settings, from the command line, a configuration file or Redis."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from eyestream.shared.errors import InputError, UsageError
from eyestream.shared.names import check_name
from eyestream.shared.packing import digest, pack, unpacking
from eyestream.shared.urls import Url, redact

SCHEMES = ("rtsp", "rtsps", "http", "https")
WEBCAM = re.compile(r"webcam:(\d+)|/dev/(?:video\d+|v4l/.+)")


@dataclass(frozen=True, slots=True)
class Camera:
    name: str
    url: str = field(repr=False)
    transport: str = "tcp"
    password_env: str | None = None  # Names that only a producer resolves.
    password_file: str | None = None
    ca_file: str | None = None
    model: str | None = None  # From `source add`: a digest, and options that differ from
    options: Mapping[str, Any] = field(default_factory=dict)  # the defaults.

    def __post_init__(self) -> None:
        check_name(self.name)
        url = Url.parse(self.url)
        if not (url.scheme in SCHEMES if url else WEBCAM.fullmatch(self.url)):
            raise UsageError(
                f"camera {self.name}: give an rtsp://, rtsps://, http:// or https:// URL, "
                "or webcam:N"
            )
        if self.transport not in ("tcp", "udp"):
            raise UsageError(f"camera {self.name}: transport is {self.transport}: give tcp or udp")
        if (self.password_env or self.password_file) and not (url and url.user):
            raise UsageError(
                f"camera {self.name}: a password needs a user in the URL, as in rtsp://USER@HOST/"
            )

    @property
    def shown_url(self) -> str:
        return redact(self.url)

    def login_url(self) -> Url | None:
        """The URL with its password, read afresh so that a changed one needs no restart."""
        if not (url := Url.parse(self.url)):
            return None
        url = url._replace(ca_file=self.ca_file)
        if self.password_env:
            if self.password_env not in os.environ:
                raise InputError(f"the producer has no variable {self.password_env}")
            return url._replace(password=os.environ[self.password_env])
        if self.password_file:
            try:
                text = Path(self.password_file).read_text("utf-8-sig", errors="replace")
            except OSError as error:
                raise InputError(f"password file {self.password_file}: {error.strerror}") from None
            return url._replace(password=text.rstrip("\r\n"))
        return url

    def pack(self) -> bytes:
        return pack(asdict(self))

    @classmethod
    def unpack(cls, data: bytes) -> "Camera":
        with unpacking("camera", data) as fields:
            return cls(**fields)


def camera_job_id(name: str) -> str:
    """A service's camera keeps one job, whichever producer serves it."""
    return digest("camera", name)


def read_cameras(path: Path) -> list[Camera]:
    """The `[cameras.NAME]` tables of a TOML file."""
    try:
        settings = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
    tables = settings.pop("cameras", {})
    if settings or not isinstance(tables, dict):
        raise InputError(f"{path}: give each camera as a [cameras.NAME] table, and nothing else")
    keys = set(Camera.__slots__) - {"name", "model", "options"}
    for name, table in tables.items():
        if not (isinstance(table, dict) and "url" in table):
            raise InputError(f"{path}: camera {name} has no url")
        for key, value in table.items():
            if key not in keys or not isinstance(value, str):
                raise InputError(
                    f"{path}: camera {name} has a bad '{key}': "
                    f"it takes {', '.join(sorted(keys))}, each in quotes"
                )
    return [Camera(name, **table) for name, table in tables.items()]
