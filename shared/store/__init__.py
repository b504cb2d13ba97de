"""The Redis protocol. No other package names a key or sends a command."""

from eyestream.shared.store.connection import Address, Store, Unreachable

__all__ = ["Address", "Store", "Unreachable"]
