"""Options that several commands take."""

import os
import re
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from eyestream.shared.errors import UsageError
from eyestream.shared.logs import JSON_VARIABLE, start_logging

if TYPE_CHECKING:
    from eyestream.collector.camera_file import Rotation
    from eyestream.shared.store import Store

PREFIX = "eyestream"


class FormatName(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"
    PARQUET = "parquet"


class TransportName(StrEnum):
    TCP = "tcp"
    UDP = "udp"


def option(name: str, help: str, *short: str, **settings: Any) -> Any:
    """An option that can also be set as a variable: --max-faces as EYESTREAM_MAX_FACES."""
    variable = "EYESTREAM_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", *short, help=help, envvar=variable, **settings)


def _amount(text: str, units: dict[str, int], example: str) -> float:
    match = re.fullmatch(r"(\d+(?::\d\d){0,2}(?:\.\d*)?|\.\d+) ?([a-z]*)", text.strip().lower())
    if not match or match[2] not in units:
        raise typer.BadParameter(f"{text!r}: give it as in {example}")
    parts = reversed(match[1].split(":"))
    return units[match[2]] * float(sum(float(part) * 60**place for place, part in enumerate(parts)))


def seconds(text: object) -> float:
    units = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
    return _amount(str(text), units, "90, 1:30, 15m or 1h")


def size(text: object) -> int:
    sizes = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}
    units = {name + end: factor for name, factor in sizes.items() for end in ("", "b", "ib")}
    return round(_amount(str(text), units, "500KB, 64MB or 2GB"))


def _log_as_json(wanted: bool) -> None:
    os.environ[JSON_VARIABLE] = str(int(wanted))
    start_logging()


def _share_through(folder: Path | None) -> None:
    from eyestream.shared.processes import SOCKETS_VARIABLE

    if folder:
        os.environ[SOCKETS_VARIABLE] = str(folder)


def time_option(name: str, help: str) -> Any:
    return option(name, help, parser=seconds, metavar="TIME")


_REDIS_HELP = "redis://[USER:PASSWORD@]HOST:PORT, rediss:// for TLS, or unix://PATH."
Redis = Annotated[str, option("redis", _REDIS_HELP, metavar="URL")]
Prefix = Annotated[str, option("prefix", "The start of this deployment's keys in Redis.")]
LogJson = Annotated[bool, option("log-json", "Log JSON lines.", callback=_log_as_json)]
Monitor = Annotated[
    str | None, option("monitor", "Serve /metrics, /healthz and /readyz.", metavar="[HOST:]PORT")
]
Sockets = Annotated[
    Path | None,
    option(
        "sockets",
        "A folder by which containers on one host share frames in memory.",
        callback=_share_through,
        exists=True,
        file_okay=False,
        writable=True,
        resolve_path=True,
    ),
]
Token = Annotated[
    str | None, option("token", "What visitors must give, as a bearer token or /?token=TOKEN.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

Duration = Annotated[float | None, time_option("duration", "Stop after this much wall-clock time.")]

Name = Annotated[str | None, option("name", "The source's name, for one input.")]
Transport = Annotated[TransportName, option("transport", "How RTSP packets travel.")]
PasswordEnv = Annotated[
    str | None, option("password-env", "The variable with the camera's password.", metavar="NAME")
]
PasswordFile = Annotated[
    str | None, option("password-file", "The file with the camera's password.", metavar="FILE")
]
CaFile = Annotated[
    str | None, option("ca-file", "Also trust the authorities in this PEM file.", metavar="FILE")
]

Format = Annotated[FormatName | None, option("format", "By default the extension's, or csv.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace finished output.")]
RotateTime = Annotated[
    float | None, time_option("rotate-time", "Begin a new live file this often.")
]
RotateSize = Annotated[
    int | None,
    option("rotate-size", "Begin a new live file at this size.", parser=size, metavar="SIZE"),
]


def connect(url: str, prefix: str, for_work: bool = False) -> "Store":
    from eyestream.shared.store import Address, check_eviction, connect

    store = connect(Address(url, prefix))
    if for_work:
        check_eviction(store)
    return store


def rotation(time: float | None, size: int | None) -> "Rotation":
    from eyestream.collector.camera_file import Rotation

    if time == 0 or size == 0:
        raise UsageError("a file cannot be rotated at 0: give a larger time or size")
    return Rotation(time, size)
