"""The envelope of a model file: a msgpack map of a format version, a method and named parts."""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import msgpack

from eyestream.shared.errors import InputError

MAGIC = b"eyestream model\n"
# The format versions that this release reads.
VERSIONS = (1, 2)
# One model of each method is bundled, under the method's name.
METHODS = ("default", "ipd", "bayes")
WEIGHTS = Path(__file__).with_name("weights")
BUNDLED = WEIGHTS / "default.model"
# A model travels to every worker through Redis.
MAX_BYTES = 32 << 20


@dataclass(frozen=True, slots=True)
class ModelFile:
    """A model as it is stored. Parts hold numbers, text, bytes, lists and maps, never code.

    A writer gives the lowest `version` that describes its parts, so that older releases read all
    the models that they can run.
    """

    method: str
    parts: Mapping[str, Any]
    version: int = 1

    def pack(self) -> bytes:
        body = {"version": self.version, "method": self.method, "parts": self.parts}
        return MAGIC + bytes(msgpack.packb(body))

    @classmethod
    def unpack(cls, data: bytes, name: str = "the model") -> "ModelFile":
        if not data.startswith(MAGIC):
            raise InputError(f"{name}: not an eyestream model; make one with `eyestream train`")
        try:
            body = msgpack.unpackb(data[len(MAGIC) :])
            if body["version"] not in VERSIONS or body["method"] not in METHODS:
                raise InputError(
                    f"{name}: this release cannot read a version {body['version']} "
                    f"'{body['method']}' model; upgrade eyestream"
                )
            return cls(method=body["method"], parts=body["parts"], version=body["version"])
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{name}: the model file is damaged or cut short") from None


def read_model(model: str | PathLike[str] | None = None) -> bytes:
    """Read a model, and check its envelope.

    Args:
        model: "default", "ipd" or "bayes" for a bundled model, or the path of a file from
            `eyestream train`. A file with one of those names is "./ipd", or `Path("ipd")`: only a
            string can be a name. None is "default".

    Returns:
        The file's bytes, for `load_model` or for a job.

    Example:
        >>> ModelFile.unpack(read_model("ipd")).method
        'ipd'
    """
    if not model:
        return _read(BUNDLED)
    if model not in METHODS:
        return _read(model)
    if _is_model_file(Path(model)):
        raise InputError(
            f"'{model}' names both a bundled model and a model file in this folder: "
            f"write ./{model} for the file, or rename the file to use the bundled model"
        )
    return _read(WEIGHTS / f"{model}.model")


def _read(path: str | PathLike[str]) -> bytes:
    name = fspath(path)
    try:
        with Path(path).open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"{name}: {error.strerror}; give a file from `eyestream train`, "
            f"or the name of a bundled model: {', '.join(METHODS)}"
        ) from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{name}: larger than a model may be ({MAX_BYTES >> 20} MB)")
    ModelFile.unpack(data, name)
    return data


def _is_model_file(path: Path) -> bool:
    try:
        if not path.is_file():  # Opening a named pipe would block.
            return False
        with path.open("rb") as stream:
            return stream.read(len(MAGIC)) == MAGIC
    except OSError:
        return False


def model_digest(data: bytes) -> str:
    """The name by which jobs and workers know a model."""
    return sha256(data).hexdigest()
