"""CPU time and memory of a command and every process under it."""

import os
import subprocess
import time
from contextlib import suppress
from typing import NamedTuple

import psutil


class Cost(NamedTuple):
    wall: float
    cpu: float  # Seconds, in the command and all its descendants.
    memory: float  # The peak of their summed resident sizes in MB, if it was watched.


def cost(*command, watch_memory=False, **settings):
    """Each process here waits for its children, so their time is in their parent's account."""
    began, peak = time.perf_counter(), 0.0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(list(map(str, command)), **quiet | settings) as process:
        while True:
            pid, status, usage = os.wait4(process.pid, os.WNOHANG if watch_memory else 0)
            if pid:
                break
            parent = psutil.Process(process.pid)
            peak = max(peak, megabytes([parent, *parent.children(recursive=True)]))
            time.sleep(0.25)
        if status:
            raise RuntimeError(f"{command} failed: {process.stderr.read().decode()[-2000:]}")
    return Cost(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, peak)


def megabytes(processes):
    """Summed resident sizes, which count a shared page once for each process that maps it."""
    return _total(processes, lambda process: process.memory_info().rss) / 2**20


def cpu_seconds(processes):
    return _total(processes, lambda process: sum(process.cpu_times()[:2]))


def table(title, header, rows):
    """Print a Markdown table a row at a time, as the rows are measured."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def _total(processes, measure):
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += measure(process)
    return total
