"""The envelope of a model file: a msgpack map of a format version, a method and named parts."""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import Any

import msgpack

from eyestream.shared.errors import InputError

BUNDLED = Path(__file__).with_name("weights") / "default.model"
MAGIC = b"eyestream model\n"
VERSION = 1
METHODS = ("default", "ipd", "bayes")
# A model travels to every worker through Redis.
MAX_BYTES = 32 << 20


@dataclass(frozen=True, slots=True)
class ModelFile:
    """A model as it is stored. Parts hold numbers, text, bytes, lists and maps, never code."""

    method: str
    parts: Mapping[str, Any]

    def pack(self) -> bytes:
        body = {"version": VERSION, "method": self.method, "parts": self.parts}
        return MAGIC + bytes(msgpack.packb(body))

    @classmethod
    def unpack(cls, data: bytes, name: str = "the model") -> "ModelFile":
        if not data.startswith(MAGIC):
            raise InputError(f"{name}: not an eyestream model; make one with `eyestream train`")
        try:
            body = msgpack.unpackb(data[len(MAGIC) :])
            if body["version"] != VERSION or body["method"] not in METHODS:
                raise InputError(
                    f"{name}: this release cannot read a version {body['version']} "
                    f"'{body['method']}' model; upgrade eyestream"
                )
            return cls(body["method"], body["parts"])
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{name}: the model file is damaged or cut short") from None


def read_model(path: str | PathLike[str] | None = None) -> bytes:
    """The checked bytes of a model file; the bundled model without a path."""
    file = Path(path or BUNDLED)
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{file}: larger than a model may be ({MAX_BYTES >> 20} MB)")
    ModelFile.unpack(data, str(file))
    return data


def model_digest(data: bytes) -> str:
    """The name by which jobs and workers know a model."""
    return sha256(data).hexdigest()
