"""The errors that eyestream raises on purpose. Each message is one line that names the cause."""

from importlib.util import find_spec


class EyestreamError(Exception):
    """The work could not be done: the command line prints the message and exits with 1."""


class InputError(EyestreamError):
    """One video, image, dataset, model or message cannot be used."""


class Interrupted(EyestreamError):
    """A wait was given up. That is no failure in a process that has been told to stop."""


class UsageError(EyestreamError, ValueError):
    """An argument is wrong: the command line exits with 2."""


def require_extra(extra: str, module: str, purpose: str) -> None:
    """Refuse to go on without `module`, naming the extra that installs it."""
    if find_spec(module) is None:
        raise UsageError(
            f"{purpose} needs the '{extra}' extra: "
            f"run pip install '.[{extra}]' in eyestream's checkout"
        )
