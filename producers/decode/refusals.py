"""Failures that trying again will not mend."""

from eyestream.shared.errors import InputError


class Refused(InputError):
    """Only the user can put it right: a bad certificate, say, or a card that is not there."""


class LoginRefused(Refused):
    """The server does not take the login. Cameras lock an account that fails often."""

    def __init__(self, cause: str = "wrong user or password") -> None:
        super().__init__(f"the login was refused: {cause}")
