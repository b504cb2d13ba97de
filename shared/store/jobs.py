"""What a producer asks of Redis: register a job, publish its frames, and learn how it ended."""

from collections.abc import Sequence
from secrets import token_hex
from typing import Any, NamedTuple

from eyestream.shared.messages import End, Job, Run
from eyestream.shared.packing import pack
from eyestream.shared.store.connection import Store


class Progress(NamedTuple):
    state: str  # running, done, failed, cancelled, or missing once Redis has restarted.
    wanted: int  # The next frame to publish. It goes back when frames have been lost.
    written: int
    room: bool
    ended: bool
    problem: str


def register(store: Store, job: Job, model: bytes, expected: int = 0) -> bool:
    """Make the job known. False if it is a camera whose lease another producer holds."""
    token = store.member if job.live else ""
    for model_bytes in (b"", model):  # Redis usually has the model already.
        reply = store.call(
            "register",
            job.id,
            pack(job),
            job.model,
            model_bytes,
            expected,
            int(job.private),
            token,
        )
        if reply != b"no model":
            break
    return bool(reply == b"ok")


def progress(store: Store, job: Job, size: int = 0, budget: int = 0) -> Progress:
    """Where the job stands, and whether `size` more bytes fit in `budget`."""
    state, wanted, written, room, ended, problem = store.call("progress", job.id, size, budget)
    return Progress(state.decode(), wanted, written, bool(room), bool(ended), problem.decode())


def publish(store: Store, job: Job, run: Run, pixels: memoryview, budget: int) -> bytes | None:
    """Queue a file's run and return its entry. None if it is not wanted now: see `progress`."""
    key = _pixel_key(store, job, run)
    arguments = (job.id, run.first, len(run.times), pack(run), key, run.pixel_bytes, budget)
    entry: bytes | None = _call(store, key, pixels, "publish", arguments)
    return entry


def publish_ahead(store: Store, job: Job, run: Run) -> bytes | None:
    """Queue a run in shared memory out of its turn. None while the collector is too far behind."""
    entry: bytes | None = store.call("publish_ahead", job.id, run.first, pack(run))
    return entry


def confirm(store: Store, job: Job, frames: int) -> None:
    """The runs published ahead hold every frame."""
    store.call("want_from", job.id, frames)


def retract(store: Store, job: Job) -> None:
    """Withdraw every run that the collector has not yet written."""
    store.call("retract", job.id)


def publish_live(store: Store, job: Job, run: Run, pixels: memoryview) -> int:
    """Queue a camera's frame, and return how many of its frames now wait for a worker."""
    key = _pixel_key(store, job, run)
    arguments = (job.id, store.member, pack(run), key, int(run.pixel_bytes > 0))
    return int(_call(store, key, pixels, "publish_live", arguments))


def publish_end(store: Store, job: Job, end: End) -> None:
    store.call("publish_end", job.id, end.frames, pack(end))


def still_queued(store: Store, entries: Sequence[bytes]) -> list[bool]:
    return [record is not None for record in store.command("HMGET", store.key("queued"), *entries)]


def keep_camera(store: Store, job: Job, link: str, problem: str) -> str:
    """Renew a camera's lease and state. Returns ok, taken or missing."""
    return str(store.call("keep_camera", job.id, store.member, link, problem).decode())


def release_camera(store: Store, job: Job) -> None:
    store.call("release", job.id, "producer", store.member)


def cancel(store: Store, job_id: str) -> bool:
    return bool(store.call("close", job_id, "cancelled", ""))


def forget(store: Store, job_id: str) -> None:
    """Delete the outcome of a job that has ended."""
    store.call("forget", job_id)


def _pixel_key(store: Store, job: Job, run: Run) -> str:
    in_redis = run.slot is None and run.pixel_bytes
    return store.key("pixels", job.id, token_hex(6)) if in_redis else ""


def _call(
    store: Store, key: str, pixels: memoryview, name: str, arguments: Sequence[object]
) -> Any:
    if key:
        return store.call_with_pixels(key, pixels, name, *arguments)
    return store.call(name, *arguments)
