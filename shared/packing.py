"""How messages and saved state become bytes: a version, and then the fields by name."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields as dataclass_fields
from functools import cache, lru_cache
from hashlib import sha256
from typing import Any, TypeVar, get_args, get_origin

import msgpack

from eyestream.shared.errors import InputError
from eyestream.shared.options import Options

# Raised when a field changes its meaning. A new field with a default needs no new version.
VERSION = 2

Message = TypeVar("Message")
_DEFAULTS = {field.name: getattr(Options(), field.name) for field in dataclass_fields(Options)}


def pack(message: Any) -> bytes:
    """A named tuple, or a mapping of plain data. Options may be among its values."""
    fields = message._asdict() if isinstance(message, tuple) else message  # type: ignore[attr-defined]
    return bytes(msgpack.packb((VERSION, fields), default=changed_options))


def unpack(kind: type[Message], data: bytes) -> Message:
    """The named tuple that `pack` was given. Fields that this release lacks are passed over."""
    with unpacking(kind.__name__.lower(), data) as fields:
        known = {}
        for name, types in _field_types(kind).items():  # type: ignore[arg-type]
            if name in fields:
                value = fields[name]
                known[name] = _options(*value.items()) if types is Options else value
                if not isinstance(known[name], types):
                    raise TypeError(f"its {name} is {value!r:.40}")
        return kind(**known)


@contextmanager
def unpacking(kind: str, data: bytes) -> Iterator[Mapping[str, Any]]:
    """The fields of a message. Anything wrong with them, here or in the block, is an InputError."""
    try:
        version, *fields = msgpack.unpackb(data, use_list=False)
        if version != VERSION:
            raise InputError(
                f"a {kind} message has format version {version!r:.20}; this release reads {VERSION}"
            )
        yield fields[0]
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise InputError(f"a {kind} message is malformed: {error!r:.200}") from None


def changed_options(options: Options) -> dict[str, Any]:
    """Only these travel, so an older release refuses a new option only when it is used."""
    values = {name: getattr(options, name) for name in _DEFAULTS}
    return {name: value for name, value in values.items() if value != _DEFAULTS[name]}


def digest(*parts: object) -> str:
    """A short name that follows from `parts` alone."""
    return sha256(msgpack.packb(parts, default=changed_options)).hexdigest()[:24]


@lru_cache(maxsize=64)
def _options(*changed: tuple[str, Any]) -> Options:
    return Options(**dict(changed))


@cache
def _field_types(kind: type) -> dict[str, Any]:
    """For each field, what `isinstance` must accept. Only the outer type is checked."""

    def accepted(hint: Any) -> Any:
        if isinstance(hint, type):
            return (float, int) if hint is float else hint
        parts = get_args(hint)
        if type(None) in parts:
            return tuple(map(accepted, parts))
        return str if isinstance(parts[0], str) else get_origin(hint)

    return {name: accepted(hint) for name, hint in kind.__annotations__.items()}
