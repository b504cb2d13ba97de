"""Addresses that may hold a password."""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

# The login reaches to the last "@", so a password typed with "@", "/" or "#" in it stays whole.
_URL = re.compile(r"([a-z][a-z0-9+.-]*)://(?:([^:/]*)(?::(.*))?@)?(.*)", re.I | re.S)
# Some cameras take their password or token as a parameter, in the query or even in the path.
_PARAMETERS = re.compile(r"[?#].*|[^/?#]*=.*", re.S)


class Url(NamedTuple):
    scheme: str
    user: str
    password: str
    rest: str  # Host, port, path and query.
    ca_file: str | None = None  # Authorities to trust for TLS, beside the system's.

    @classmethod
    def parse(cls, text: str) -> "Url | None":
        """None if `text` is not a URL."""
        if not (match := _URL.fullmatch(text.strip())):
            return None
        scheme, user, password, rest = match.groups("")
        return cls(scheme.lower(), unquote(user), unquote(password), rest)

    @property
    def place(self) -> str:
        """Host, port and path, without anything that could be a secret."""
        return _PARAMETERS.sub("", self.rest)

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
