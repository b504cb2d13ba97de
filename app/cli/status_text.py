"""A deployment's status as plain tables."""

import time
from collections.abc import Iterable, Sequence

from eyestream.shared.logs import printable
from eyestream.shared.store.status import SourceStatus, Status

_SOURCE_COLUMNS = (
    *("source", "state", "frames", "per second", "dropped", "errors"),
    *("latency ms", "p99 ms", "job", "last error"),
)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [[name.upper() for name in header], *([_cell(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def describe(status: Status) -> str:
    workers = [(worker.name, f"{worker.load:.0%}", worker.frames) for worker in status.workers]
    backlog = status.backlog
    parts = [
        table(_SOURCE_COLUMNS, map(_source, status.sources)) if status.sources else "No sources.",
        table(("worker", "load", "frames"), workers) if workers else "No workers.",
        f"Backlog: {backlog.runs} runs ({backlog.bytes / 2**20:.1f} MB), {backlog.cameras} cameras",
    ]
    if status.problems:
        problems = [(time.ctime(problem.time), problem.message) for problem in status.problems]
        parts.append(table(("time", "problem"), problems))
    return "\n\n".join(parts)


def _source(source: SourceStatus) -> Sequence[object]:
    frames = f"{source.frames}/{source.expected}" if source.expected else source.frames
    return (
        *(source.name, source.state, frames, source.rate, source.dropped, source.errors),
        *(source.latency_ms, source.latency_p99_ms, source.job, source.last_error),
    )


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.1f}"
    return "-" if value is None else printable(str(value))
