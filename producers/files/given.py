"""A file of a command line. The commands import this without the decoders."""

from pathlib import Path
from typing import NamedTuple

from eyestream.shared.messages import Job
from eyestream.shared.urls import Url

# Decoded files that may wait for the collector while the next ones are decoded.
WAITING_FILES = 8


class GivenFile(NamedTuple):
    job: Job
    location: Path | Url
    size: int  # Bytes, which stand for its share of a batch; 0 if unknown.
