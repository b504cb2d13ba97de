"""Prometheus metrics for the whole deployment, and this process's health and readiness."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from http import HTTPStatus

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from eyestream.shared import health
from eyestream.shared.errors import UsageError
from eyestream.shared.store import Address, Store
from eyestream.shared.store.status import Status, read_status
from eyestream.web.access import refusal
from eyestream.web.server import Request, Response, listening

# Name, kind, the field of a source's status, its unit, and the help text.
_PER_SOURCE = (
    ("frames", CounterMetricFamily, "frames", 1, "Frames whose rows are on disk."),
    ("dropped_frames", CounterMetricFamily, "dropped", 1, "Frames dropped."),
    ("error_frames", CounterMetricFamily, "errors", 1, "Frames with error rows."),
    ("frames_per_second", GaugeMetricFamily, "rate", 1, "Frames analysed each second."),
    ("latency_seconds", GaugeMetricFamily, "latency_ms", 1e-3, "Median, from received to written."),
    ("latency_p99_seconds", GaugeMetricFamily, "latency_p99_ms", 1e-3, "99th percentile."),
)


class _Metrics(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status, labels = self._status, ("source", "job_id")
        sources = [((source.name, source.job or ""), source) for source in status.sources]
        up = GaugeMetricFamily("eyestream_source_up", "1 while it is running.", labels=labels)
        for names, source in sources:
            up.add_metric(names, source.state == "running")
        yield up
        for name, kind, field, unit, text in _PER_SOURCE:
            family = kind(f"eyestream_source_{name}", text, labels=labels)
            for names, source in sources:
                # A count that is not known yet is left out, since a 0 would read as a reset.
                if source.counted and (value := getattr(source, field)) is not None:
                    family.add_metric(names, value * unit)
            yield family
        load = GaugeMetricFamily("eyestream_worker_load", "Share of a core.", labels=["worker"])
        for worker in status.workers:
            load.add_metric([worker.name], worker.load)
        yield load
        for name, text, count in (
            ("workers", "Workers alive.", len(status.workers)),
            ("backlog_runs", "Runs of files not yet analysed.", status.backlog.runs),
            ("backlog_bytes", "Their pixels in Redis.", status.backlog.bytes),
            ("backlog_cameras", "Cameras with frames lately dropped.", status.backlog.cameras),
            (
                "jobs_waiting",
                "Files that no producer has started.",
                status.batch.waiting if status.batch else 0,
            ),
            ("wanted_workers", "Workers that the work calls for.", status.wanted.workers),
            ("wanted_producers", "Producers that the work calls for.", status.wanted.producers),
        ):
            yield GaugeMetricFamily(f"eyestream_{name}", text, count)


def monitor_answer(request: Request, store: Store) -> Response:
    match request.path:
        case "/healthz":
            if not health.is_healthy():
                return Response(b"a loop is stuck\n", HTTPStatus.SERVICE_UNAVAILABLE)
            return Response(b"ok\n")
        case "/readyz":
            store.check_ready()
            return Response(b"ok\n")
        case "/metrics":
            return Response(generate_latest(_Metrics(read_status(store))), kind=CONTENT_TYPE_LATEST)
    return Response(b"not found\n", HTTPStatus.NOT_FOUND)


def monitoring(where: str, address: Address, token: str | None) -> AbstractContextManager[int]:
    """Serve the three endpoints at [HOST:]PORT, on loopback without a host."""
    host, _, port = where.rpartition(":")
    if not (port.isdecimal() and int(port) < 65536):
        raise UsageError(f"--monitor is {where}: give PORT or HOST:PORT")
    store = Store(address)
    host = host.strip("[]") or "127.0.0.1"
    return listening(
        host, int(port), lambda asked: refusal(asked, token, host) or monitor_answer(asked, store)
    )
