"""Addresses that may hold a password."""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

from eyestream.shared.names import VIDEO_SUFFIXES, short_hash

_URL = re.compile(r"([a-z][a-z0-9+.-]*)://(.*)", re.I | re.S)
_HOST = re.compile(r"(?P<name>\[[^\]]+\]|[\w.-]+)(?P<port>:\d{1,5})?(?=[/?#]|\Z)")
_FILE_NAME = re.compile(rf"[^/?#]*({VIDEO_SUFFIXES.pattern}|\.m3u8)(\?|\Z)", re.I)
# Some cameras take their password or token as a parameter, in the query or even in the path.
_PARAMETERS = re.compile(r"[?#].*|[^/?#]*=.*", re.S)
_BETWEEN_PARAMETERS = re.compile(r"[?#&;/]|_(?=(?:channel|stream|password)=)", re.I)
# Parameters that choose a stream and are never secret, so a name may show them.
_SELECTOR = re.compile(r"(cam|camera|ch|channel|chn|id|profile|stream|subtype)=(\d{1,3})", re.I)
# Logins and signatures choose no stream. They change, and a hash of one would help to guess it.
_CREDENTIAL = re.compile(
    r"(\w*(pass|pwd|secret|auth)\w*|p|pw|pin|user|username|usr"
    r"|x-amz-.*|x-goog-.*|awsaccesskeyid|expires|key-pair-id|policy|sig|signature)=",
    re.I,
)


class Url(NamedTuple):
    """A URL whose `str` and `repr` show no secret."""

    scheme: str
    user: str
    password: str
    rest: str  # Host, port, path and query.
    ca_file: str | None = None  # Authorities to trust for TLS, beside the system's.

    @classmethod
    def parse(cls, text: str) -> "Url | None":
        """None if `text` is not a URL. A password may hold any character, encoded or not."""
        if not (match := _URL.fullmatch(text.strip())):
            return None
        scheme, address = match.groups()
        host = _host_start(address)
        user, _, password = address[: max(0, host - 1)].partition(":")
        return cls(scheme.lower(), unquote(user), unquote(password), address[host:])

    @property
    def place(self) -> str:
        """Host, port and path, without anything that could be a secret."""
        return _PARAMETERS.sub("", self.rest)

    @property
    def variant(self) -> str:
        """What tells this URL from others of the same place, such as `channel-2`. Never a secret.

        Parameters that are not known to be harmless show only as a hash.
        """
        shown, hidden = list[str](), list[str]()
        for parameter in filter(None, _BETWEEN_PARAMETERS.split(self.rest[len(self.place) :])):
            if selector := _SELECTOR.fullmatch(parameter):
                shown += selector.groups()
            elif not _CREDENTIAL.match(parameter):
                hidden.append(parameter)
        return "-".join([*shown, short_hash("&".join(hidden))] if hidden else shown)

    def reveal(self) -> str:
        """The whole URL, for the library that connects and for nothing else."""
        login = quote(self.user, safe="")
        if self.password:
            login += ":" + quote(self.password, safe="")
        return f"{self.scheme}://{login}{'@' if login else ''}{self.rest}"

    def __repr__(self) -> str:
        return f"{self.scheme}://{self.place}"


def redact(text: str) -> str:
    """A path as it is, or a URL without its login and parameters."""
    return str(Url.parse(text) or text.rpartition("@")[2] if "://" in text else text)


def origin_of(text: str) -> str:
    """Like `redact`, but two URLs that differ in their parameters stay different."""
    url = Url.parse(text)
    return f"{url}?{url.variant}" if url and url.variant else redact(text)


def _host_start(address: str) -> int:
    """Where the host begins in `[login@]host/path`, when the login and the path may both hold "@".

    The first place where a host can be read is taken, as the standard has it, unless that looks
    like a piece of a password, as `admin:12` does in `admin:12/34@camera/stream`.
    """
    starts = [0, *(at.end() for at in re.finditer("@", address))]
    # `talk@2x.mp4` ends a path, if there is a host before it.
    if _FILE_NAME.match(address, starts[-1]) and any(_HOST.match(address, s) for s in starts[:-1]):
        starts = [start for start in starts if start <= address.rfind("/", 0, starts[-1])] or starts
    for start in starts[:-1]:
        if not (host := _HOST.match(address, start)):
            continue
        path = address[host.end() : starts[-1]]
        if "#" in path:
            continue
        qualified = re.search(r"[.\[]|^localhost$", host["name"], re.I)
        no_login = start == 0 and (not host["port"] or re.search(r"/@|\?\w+=", path))
        if qualified or no_login:
            return start
    return starts[-1]
