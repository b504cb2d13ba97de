"""The dashboard: who may see it, and what it answers."""

import ipaddress
import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from hmac import compare_digest
from http import HTTPStatus
from importlib.resources import files

from eyestream.shared.errors import UsageError
from eyestream.shared.store import Address, Store, status
from eyestream.web.monitor import monitor_answer
from eyestream.web.server import Request, Response, listening

log = logging.getLogger(__name__)

# Ten seconds of one face at 30 frames a second.
PLOTTED_ROWS = 300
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
_COOKIE = "eyestream"


def check_exposure(host: str, token: str | None) -> None:
    if not token and not _is_loopback(host):
        raise UsageError(
            f"others could reach {host!r} and see the cameras: set EYESTREAM_TOKEN or give --token"
        )


@contextmanager
def serving_dashboard(host: str, port: int, token: str | None, address: Address) -> Iterator[None]:
    store = Store(address)
    with listening(
        host, port, lambda asked: _refusal(asked, token) or _answer(asked, store)
    ) as port:
        log.info("the dashboard is at http://%s:%d/", f"[{host}]" if ":" in host else host, port)
        yield


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def _refusal(request: Request, token: str | None) -> Response | None:
    """The answer to a request that may not go on as it is."""
    if request.path in ("/healthz", "/readyz"):
        return None
    if not token:
        # Another site's page can reach loopback by pointing its own name there.
        if _is_loopback(re.sub(r":\d+$", "", request.headers.get("Host", ""))):
            return None
        return Response(b"use 127.0.0.1 or localhost\n", HTTPStatus.FORBIDDEN)
    proof = _digest(token)
    if compare_digest(_digest(request.query.get("token", "")), proof):
        # The cookie takes over, so that the token leaves the address bar.
        cookie = f"{_COOKIE}={proof}; HttpOnly; SameSite=Lax"
        return Response(
            b"", HTTPStatus.SEE_OTHER, headers=(("Set-Cookie", cookie), ("Location", "./"))
        )
    offered = re.findall(rf"\b{_COOKIE}=([0-9a-f]+)", request.headers.get("Cookie", ""))
    offered.append(_digest(request.headers.get("Authorization", "").removeprefix("Bearer ")))
    if any(compare_digest(offer, proof) for offer in offered):
        return None
    challenge = (("WWW-Authenticate", "Bearer"),)
    return Response(b"open /?token=TOKEN\n", HTTPStatus.UNAUTHORIZED, headers=challenge)


def _digest(token: str) -> str:
    return sha256(token.encode(errors="replace")).hexdigest()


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
        rows = status.recent_rows(store, source, PLOTTED_ROWS)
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
    (run, sightings, _), pixels = latest
    rgb = cv2.cvtColor(np.frombuffer(pixels, np.uint8).reshape(run.shape), cv2.COLOR_GRAY2RGB)
    x, y = run.shape[1] / run.size[0], run.shape[0] / run.size[1]
    draw_faces(rgb, [face.scaled(x, y) for seen in sightings for face in seen.faces], ids=False)
    _, jpeg = cv2.imencode(".jpg", rgb[..., ::-1])
    return Response(jpeg.tobytes(), kind="image/jpeg")
