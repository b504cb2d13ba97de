"""The Redis protocol. No other package names a key or sends a command."""

from eyestream.shared.store.client import Address, Unreachable
from eyestream.shared.store.shards import Shard, Store, check_eviction, connect

__all__ = ["Address", "Shard", "Store", "Unreachable", "check_eviction", "connect"]
