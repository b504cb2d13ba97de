"""The dashboard: who may see it, and what it answers."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from importlib.resources import files
from typing import Any

from eyestream.shared.errors import UsageError
from eyestream.shared.store import Address, Store, status
from eyestream.web.access import is_loopback, refusal
from eyestream.web.monitor import monitor_answer
from eyestream.web.server import Request, Response, listening

log = logging.getLogger(__name__)

PLOTTED_SECONDS = 10
_PLOTTED = (
    "time",
    "face_id",
    "left_x",
    "right_x",
    "left_y",
    "right_y",
    "left_openness",
    "right_openness",
)
_ASSETS = {
    "/": ("index.html", "text/html"),
    "/dashboard.js": ("dashboard.js", "text/javascript"),
    "/dashboard.css": ("dashboard.css", "text/css"),
}


def check_exposure(host: str, token: str | None) -> None:
    if not token and not is_loopback(host):
        raise UsageError(
            f"others could reach {host!r} and see the cameras: set EYESTREAM_TOKEN or give --token"
        )


@contextmanager
def serving_dashboard(host: str, port: int, token: str | None, address: Address) -> Iterator[None]:
    store = Store(address)
    with listening(
        host, port, lambda asked: refusal(asked, token, host) or _answer(asked, store)
    ) as port:
        log.info("the dashboard is at http://%s:%d/", f"[{host}]" if ":" in host else host, port)
        yield


def _answer(request: Request, store: Store) -> Response:
    source = request.query.get("source", "")
    if request.path in _ASSETS:
        name, kind = _ASSETS[request.path]
        return Response(
            files(__package__).joinpath(name).read_bytes(), kind=f"{kind}; charset=utf-8"
        )
    if request.path == "/status":
        return Response(status.read_status(store).json().encode(), kind="application/json")
    if request.path == "/rows":
        rows = status.recent_rows(store, source, PLOTTED_SECONDS)
        plotted = [[row[name] for name in _PLOTTED] for row in rows]
        return Response(json.dumps(plotted).encode(), kind="application/json")
    if request.path == "/preview":
        return _preview(store, source)
    return monitor_answer(request, store)


def _preview(store: Store, source: str) -> Response:
    import cv2
    import numpy as np

    from eyestream.pictures.drawing import draw_faces

    if not (latest := status.preview(store, source)):
        return Response(b"", HTTPStatus.NO_CONTENT)
    rgb: Any = cv2.imdecode(np.frombuffer(latest.jpeg, np.uint8), cv2.IMREAD_COLOR)
    draw_faces(rgb, latest.faces, ids=False)
    _, jpeg = cv2.imencode(".jpg", rgb[..., ::-1])
    return Response(jpeg.tobytes(), kind="image/jpeg")
