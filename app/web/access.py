"""Who may see the dashboard and the metrics."""

import ipaddress
import re
from hashlib import sha256
from hmac import compare_digest
from http import HTTPStatus

from eyestream.web.server import Request, Response

_COOKIE = "eyestream"


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def refusal(request: Request, token: str | None, host: str) -> Response | None:
    """The answer to a request that may not go on as it is, to a server listening on `host`."""
    if request.path in ("/healthz", "/readyz"):
        return None
    if not token:
        if not is_loopback(host):
            return Response(b"start it with EYESTREAM_TOKEN or --token\n", HTTPStatus.FORBIDDEN)
        # Another site's page can reach loopback by pointing its own name there.
        if is_loopback(re.sub(r":\d+$", "", request.headers.get("Host", ""))):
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
