"""Which certificates to trust: the system's authorities, and those of the user's own file."""

import os
import ssl
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from eyestream.producers.decode.refusals import Refused

# Where systems keep their authorities, for a Python that was built elsewhere and cannot tell.
_SYSTEM_FILES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


def python_context(ca_file: str | None) -> ssl.SSLContext:
    """For connections that Python makes."""
    return _context(_authorities(ca_file))


def ffmpeg_options(ca_file: str | None) -> dict[str, str]:
    """For those that FFmpeg makes. PyAV 18 would verify nothing, and 19 seeks Red Hat's file."""
    bundle = _bundle(_authorities(ca_file))
    bundle.seek(0)  # On macOS, /dev/fd shares the position.
    return {"tls_verify": "1", "ca_file": f"/dev/fd/{bundle.fileno()}"}


def bad_certificate(error: ssl.SSLCertVerificationError) -> Refused:
    """The error to give for a certificate that failed."""
    cause = error.verify_message.rstrip(".")
    unknown = "self" in cause or "issuer" in cause
    advice = "; give the certificate, or its authority's, with --ca-file" if unknown else ""
    return Refused(f"the server's certificate is not trusted: {cause}{advice}")


def _authorities(ca_file: str | None) -> str:
    """All of them as PEM. The user's file is read afresh, so a changed one needs no restart."""
    own = ""
    if ca_file:
        try:
            data = Path(ca_file).read_bytes()
            pem = b"-----BEGIN" in data
            own = data.decode("ascii", "ignore") if pem else ssl.DER_cert_to_PEM_cert(data)
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=own)
        except (ssl.SSLError, ValueError):
            raise Refused(f"the CA file {ca_file} holds no certificate in PEM or DER") from None
        except OSError as error:
            raise Refused(f"the CA file {ca_file}: {error.strerror}") from None
    files = (ssl.get_default_verify_paths().cafile, *_SYSTEM_FILES)
    system = next((Path(file) for file in files if file and os.access(file, os.R_OK)), None)
    return f"{own}\n{system.read_text('ascii', 'ignore') if system else ''}"


@lru_cache(maxsize=16)
def _context(authorities: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if authorities.strip():
        context.load_verify_locations(cadata=authorities)
    return context


@lru_cache(maxsize=64)
def _bundle(authorities: str) -> IO[bytes]:
    """FFmpeg takes one file. This one has no name, so a kill leaves nothing behind."""
    file = TemporaryFile()  # noqa: SIM115
    file.write(authorities.encode())
    return file
