"""Publish a batch of recorded videos, several at once."""

import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from threading import Event, Semaphore
from typing import Any

from eyestream.producers.files.job import FileJob, Publishing
from eyestream.shared.messages import Job
from eyestream.shared.store import Address, Store
from eyestream.shared.transport import SharedMemory, Slots
from eyestream.shared.urls import Url

# Decoded files that may wait for the collector while the next ones are decoded.
WAITING_FILES = 8
# FFmpeg gains little from more threads on one video, and each holds frames in memory.
MAX_THREADS = 8


def produce_files(
    stop: Event,
    address: Address,
    files: Sequence[tuple[Job, Path | Url]],
    model: bytes,
    budget: int,
    cores: int,
    memory: tuple[SharedMemory, list[int]] | None = None,
) -> list[str]:
    """Return when the collector has every file on disk, with each one's problem or ""."""
    threads = min(cores, MAX_THREADS) if len(files) == 1 else 1
    slots = Slots(*memory) if memory else None
    publishing = Publishing(Store(address, stop), stop, model, budget, threads, slots)
    decoders = Semaphore(cores)

    def stop_if_failed(future: Future[str]) -> None:
        if future.exception():
            stop.set()

    futures = []
    with ThreadPoolExecutor(cores + WAITING_FILES) as pool:
        # Files start in order, so the one that a single table needs next is never kept waiting.
        for job, location in files:
            decoders.acquire()
            if stop.is_set():
                break
            futures.append(pool.submit(FileJob(job, location, publishing).run, decoders.release))
            futures[-1].add_done_callback(stop_if_failed)
    return [future.result() for future in futures] + ["not started"] * (len(files) - len(futures))


def produce_for_track(stop: Event, *arguments: Any) -> None:
    """The same in a child, whose exit status must say if it left any job unfinished."""
    produce_files(stop, *arguments)
    if stop.is_set():
        os._exit(1)
