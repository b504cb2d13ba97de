"""The list of named cameras that a service's producers share."""

from collections.abc import Mapping
from secrets import token_hex

from eyestream.shared.cameras import Camera, camera_job_id
from eyestream.shared.store.connection import Store


def add(store: Store, camera: Camera, replace: bool) -> bool:
    """False if the name is taken and may not be replaced."""
    command = "HSET" if replace else "HSETNX"
    return bool(store.command(command, store.key("cameras"), camera.name, camera.pack())) or replace


def remove(store: Store, name: str) -> bool:
    return bool(store.call("remove_camera", name, camera_job_id(name)))


def listed(store: Store) -> list[bytes]:
    """The packed cameras."""
    return list(store.command("HVALS", store.key("cameras")))


def sync(
    store: Store, epoch: bytes, remembered: Mapping[bytes, bytes]
) -> tuple[bytes, dict[bytes, bytes]]:
    """The server's epoch and packed cameras. A new epoch first gets `remembered` put back."""
    if epoch and store.command("GET", store.key("epoch")) == epoch:
        flat = store.command("HGETALL", store.key("cameras"))
    else:
        pairs = [part for pair in remembered.items() for part in pair]
        epoch, flat = store.call("sync_cameras", epoch, token_hex(8), *pairs)
    return epoch, dict(zip(flat[::2], flat[1::2], strict=True))


def count_peers(store: Store, cameras: str) -> int:
    """How many producers, this one among them, serve the set of cameras with this digest."""
    return int(store.call("count_peers", cameras, store.member))
