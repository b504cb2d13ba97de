"""A run's pixels in Redis, in pieces so small that no camera's command waits behind one."""

from collections.abc import Sequence
from secrets import token_hex

from eyestream.shared.store.shards import Shard

PIECE_BYTES = 1 << 19
# Pixels whose producer died before it queued them go after this time. So do those that no worker
# has taken; their frames are then published again.
KEPT_SECONDS = 600


def new_keys(shard: Shard, size: int) -> list[str]:
    name = f"{shard.prefix}pixels:{token_hex(6)}"
    return [f"{name}:{index}" for index in range(-(-size // PIECE_BYTES))]


def put(shard: Shard, keys: Sequence[str], data: memoryview) -> None:
    """Raises MemoryError if Redis is full."""
    for index, key in enumerate(keys):
        start = index * PIECE_BYTES
        shard.command("SET", key, data[start : start + PIECE_BYTES], "EX", KEPT_SECONDS)


def get(shard: Shard, keys: Sequence[str], into: memoryview) -> bool:
    """False if any of them is gone."""
    for index, key in enumerate(keys):
        room = into[index * PIECE_BYTES : (index + 1) * PIECE_BYTES]
        piece = shard.command("GET", key) if key.startswith(f"{shard.prefix}pixels:") else None
        if not piece or len(piece) != len(room):
            return False
        room[:] = piece
    return len(keys) * PIECE_BYTES >= len(into)


def delete(shard: Shard, keys: Sequence[str]) -> None:
    shard.command("UNLINK", *keys)
