"""A copy of the service's list of cameras, which is put back if Redis loses it."""

from pathlib import Path

from eyestream.shared.durable import replace_file, writing
from eyestream.shared.packing import pack, unpacking
from eyestream.shared.store import Store, cameras
from eyestream.shared.store.cameras import Listing


class CameraList:
    """It knows when each name last changed, so an old copy cannot bring back a removed camera."""

    def __init__(self, removals_only: bool = False) -> None:
        self.listings: dict[str, Listing] = {}
        self.models: dict[str, bytes] = {}  # Those that cameras were added with, by digest.
        self._removals_only = removals_only
        self._edition: bytes | None = None
        self._saved = b""

    @property
    def cameras(self) -> dict[str, bytes]:
        """Each one packed."""
        return {name: each.camera for name, each in self.listings.items() if each.camera}

    def refresh(self, store: Store) -> bool:
        """Exchange changes with Redis. True if there were any."""
        if self._edition and cameras.edition(store) == self._edition:
            return False
        self._edition, listings = cameras.merge(store, self.listings)
        self.listings = {
            name: each
            for name, each in listings.items()
            if not (self._removals_only and each.camera)
        }
        return True

    def load(self, path: Path) -> None:
        """Add what `save` left. Raises InputError if it cannot be read."""
        with writing(path):
            data = path.read_bytes() if path.exists() else None
        if data is not None:
            with unpacking("saved camera list", data) as saved:
                for name, fields in saved["cameras"].items():
                    known = self.listings.get(name)
                    if not known or known.time < fields["time"]:
                        self.listings[name] = Listing(**fields)
                self.models |= saved["models"]
            self._edition, self._saved = None, data

    def save(self, path: Path) -> None:
        listings = {name: each._asdict() for name, each in sorted(self.listings.items())}
        data = pack({"cameras": listings, "models": self.models})
        if data != self._saved:
            replace_file(path, data, mode=0o600)  # A URL may hold a password.
            self._saved = data
