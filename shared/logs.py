"""Logs on standard error, as plain lines or JSON."""

import json
import logging
import os
import sys

# Set by `--log-json`, and so inherited by child processes.
JSON_VARIABLE = "EYESTREAM_LOG_JSON"


class _Handler(logging.Handler):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if self._as_json:
            level = record.levelname.lower()
            entry = {"time": record.created, "level": level, "pid": record.process, "message": text}
            line = json.dumps(entry)
        else:
            line = "eyestream: " + printable(text)
        # Looked up each time, because a progress bar replaces it to keep lines above itself.
        print(line, file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """One line that cannot steer a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def start_logging(level: int = logging.INFO) -> None:
    logger = logging.getLogger("eyestream")
    logger.handlers = [_Handler(os.environ.get(JSON_VARIABLE) == "1")]
    logger.setLevel(level)
