"""eyestream's commands and a Redis server, as real processes."""

import csv
import io
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import psutil
import redis

from eyestream.running.private_redis import find_server
from eyestream.shared.packing import VERSION

EYESTREAM = (sys.executable, "-P", "-m", "eyestream")
# Only a bound on hanging: nothing here is timed.
PATIENCE = 120
# How the default deployment's keys start on a single server.
KEYS = f"eyestream:v{VERSION}:"


def run(*arguments, **settings):
    command = [*EYESTREAM, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **settings)


def rows(table):
    """The whole rows of CSV text, or of a file that may be growing or absent."""
    if isinstance(table, Path):
        table = table.read_text() if table.exists() else ""
    return list(csv.DictReader(io.StringIO(table[: table.rfind("\n") + 1])))


def camera_rows(track):
    """A camera's rows in its rotated CSV files, and then in the one that grows."""
    paths = sorted(track.parent.glob(f"{track.stem}.2*Z.csv"))
    return [row for path in (*paths, track) for row in rows(path)]


def assert_accounted_for(table):
    """Every frame of a camera with one face has its row, once, and times only rise."""
    assert [int(row["frame"]) for row in table] == list(range(len(table))) and table
    assert all(float(a["time"]) < float(b["time"]) for a, b in pairwise(table))


def grows(path, count=15):
    """Wait for more rows with a face in a camera's file, and return the last."""
    since = time.time()

    def new():
        return [row for row in rows(path) if row["face_id"] and float(row["wall_time"]) > since]

    wait_for(lambda: len(new()) > count, f"rows in {path}")
    return new()[-1]


def wait_for(condition, what="", seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting for {what or condition}")
        time.sleep(0.03)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def get(port, path, **headers):
    """The status and text of a page on loopback."""
    try:
        with urlopen(Request(f"http://127.0.0.1:{port}{path}", headers=headers)) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Program:
    """A process in a group of its own, with its output kept."""

    def __init__(self, *command, **settings):
        self._command, self._settings = [str(part) for part in command], settings
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.start()

    def start(self):
        self.process = subprocess.Popen(
            self._command,
            **{"stdout": self._log, "stderr": self._log, **self._settings},
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._log.close()

    @property
    def log(self):
        return os.pread(self._log.fileno(), 1 << 24, 0).decode()

    @property
    def running(self):
        return self.process.poll() is None

    def family(self, role=""):
        """The process and its descendants, or those of them with a role."""
        found = []
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(self.process.pid)
            for member in (parent, *parent.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    if not role or f"eyestream-{role}" in member.cmdline():
                        found.append(member)
        return found

    def signal(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def wait(self, seconds=PATIENCE):
        return self.process.wait(seconds)

    def stop(self):
        self.process.terminate()
        return self.wait()

    def kill(self):
        self.signal(signal.SIGKILL)
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()


class RedisServer(Program):
    def __init__(self, *settings, **more):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis(port=self.port, protocol=2, retry=None)
        self._folder = tempfile.TemporaryDirectory()  # A replica saves what it is sent.
        settings = ("--port", self.port, "--save", "", "--dir", self._folder.name, *settings)
        super().__init__(find_server(), "--bind", "127.0.0.1", *settings, **more)

    def start(self):
        super().start()
        wait_for(lambda: listens(self.port), "Redis")

    def __exit__(self, *_):
        super().__exit__()
        self._folder.cleanup()

    def keys(self, pattern):
        """Those of the default deployment's own that match."""
        return sorted(key.decode() for key in self.client.scan_iter(KEYS + pattern, count=1000))

    def job_keys(self):
        """Every key that holds frames or results, or belongs to a job that is under way."""
        kinds = ("pixels:*", "results:*", "preview:*", "queue*", "active", "offers", "unclaimed")
        queued = [key for key in self.keys("frames*") + self.keys("live*") if self.client.xlen(key)]
        return queued + [key for kind in kinds for key in self.keys(kind)]


class Service:
    """The roles of one deployment. Leaving the block kills whatever still runs."""

    def __init__(self, url, folder, *options):
        self.url, self.folder = url, Path(folder)
        self._options = ("--redis", url, *options)
        self.programs = []

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        if error:
            self.show_logs()
        for program in self.programs:
            program.__exit__()

    def show_logs(self):
        for program in self.programs:
            print(program.process.args[3:], program.log[-3000:], sep="\n")

    def start(self, *arguments, under=(), **settings):
        self.programs.append(Program(*under, *EYESTREAM, *arguments, *self._options, **settings))
        return self.programs[-1]

    def collect(self, *options, **settings):
        return self.start("collect", "-o", self.folder, *options, **settings)

    def run(self, *arguments, **settings):
        return run(*arguments, *self._options, **settings)

    def status(self):
        return json.loads(self.run("status", "--json").stdout)

    def jobs(self):
        return {job["name"]: job for job in json.loads(self.run("jobs", "--json").stdout)}

    def sources(self):
        return {source["name"]: source for source in self.status()["sources"]}

    @property
    def logs(self):
        return "".join(program.log for program in self.programs)
