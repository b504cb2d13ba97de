"""Turns the annotations of a named tuple into columns, and converts it to and from flat values."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from operator import attrgetter, itemgetter
from types import NoneType, UnionType
from typing import Any, Generic, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

Record = TypeVar("Record", bound=tuple[Any, ...])
Values = tuple[Any, ...]


class Field(NamedTuple):
    """Marks an attribute as a column."""

    decimals: int = 0
    axis: Literal["x", "y"] | None = None  # The image's axis that it is a length along.
    since: int = 1  # The first format version that has it.
    column: str | None = None  # By default the attribute's name, after its part's prefix.


class Part(NamedTuple):
    """Marks an attribute as a named tuple of further fields."""

    prefix: str | None = None  # Of its columns; by default the attribute's name.
    mirror: str | None = None  # The part that takes its place in a mirror image.


class Column(NamedTuple):
    name: str
    kind: type[str] | type[int] | type[float]
    decimals: int = 0
    since: int = 1
    optional: bool = True  # May be None in its record.
    words: tuple[str, ...] = ()  # If any, the only values that it takes.


class _Leaf(NamedTuple):
    name: str
    path: str  # As in "left.x".
    mirror_path: str
    default: Any
    axis: str | None
    column: Column | None


class Layout(Generic[Record]):
    """A record's attributes, with those of its parts, as one flat list of named values."""

    def __init__(self, record: type[Record]) -> None:
        self._record: Any = record
        self._leaves = list(_leaves(record))
        self.names = tuple(leaf.name for leaf in self._leaves)
        self.columns = tuple(leaf.column for leaf in self._leaves if leaf.column)
        self.values = self.getter(self.names)
        self._mirrored_values = attrgetter(*(leaf.mirror_path for leaf in self._leaves))
        self.builder = lru_cache(maxsize=16)(self._builder)
        self._build = self.builder(self.names)

    def getter(self, names: Sequence[str]) -> Callable[[Record], Values]:
        """A function that gives a record's values of these names, of which there are several."""
        paths = {leaf.name: leaf.path for leaf in self._leaves}
        return attrgetter(*(paths[name] for name in names))

    def scale(self, record: Record, x: float, y: float) -> Record:
        factors = {"x": x, "y": y}
        pairs = zip(self._leaves, self.values(record), strict=True)
        return self._build(
            [v * factors[leaf.axis] if leaf.axis and v is not None else v for leaf, v in pairs]
        )

    def mirror(self, record: Record) -> Record:
        return self._build(self._mirrored_values(record))

    def _builder(self, names: tuple[str, ...]) -> Callable[[Sequence[Any]], Record]:
        """A function that makes a record from values of these names.

        Names that this release does not know are passed over, and missing ones get their defaults.
        """
        missing = [leaf for leaf in self._leaves if leaf.name not in names]
        defaults = [leaf.default for leaf in missing]
        index = {name: at for at, name in enumerate((*names, *(leaf.name for leaf in missing)))}
        places = {leaf.path: index[leaf.name] for leaf in self._leaves}
        # Each part is appended to the values, and the record itself comes last.
        steps: list[tuple[Any, Any]] = []
        for name, hint in self._record.__annotations__.items():
            kind, mark = _split(hint)
            if isinstance(mark, Part):
                places[name] = len(index) + len(steps)
                steps.append((kind, itemgetter(*(places[f"{name}.{f}"] for f in kind._fields))))
        steps.append((self._record, itemgetter(*map(places.__getitem__, self._record._fields))))

        def build(given: Sequence[Any]) -> Record:
            if len(given) != len(names):
                raise ValueError(f"{len(given)} values for {len(names)} names")
            values = [*given, *defaults]
            for kind, pick in steps:
                values.append(tuple.__new__(kind, pick(values)))
            record: Record = values[-1]
            return record

        return build


def _split(hint: Any) -> tuple[Any, Field | Part | None]:
    """An annotation's type, and its mark if it has one."""
    return (
        (hint.__origin__, hint.__metadata__[0]) if hasattr(hint, "__metadata__") else (hint, None)
    )


def _leaves(record: Any, prefix: str = "", path: str = "", mirror: str = "") -> Iterator[_Leaf]:
    for name, hint in record.__annotations__.items():
        kind, mark = _split(hint)
        if isinstance(mark, Part):
            yield from _leaves(
                kind, f"{mark.prefix or name}_", f"{name}.", f"{mark.mirror or name}."
            )
            continue
        column = _column(mark.column or prefix + name, kind, mark) if mark else None
        yield _Leaf(
            name=column.name if column else prefix + name,
            path=path + name,
            mirror_path=mirror + name,
            default=record._field_defaults.get(name),
            axis=mark.axis if mark else None,
            column=column,
        )


def _column(name: str, hint: Any, field: Field) -> Column:
    choices = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    words = get_args(choices[0])
    kind = str if words else choices[0]
    return Column(name, kind, field.decimals, field.since, NoneType in choices, words)
