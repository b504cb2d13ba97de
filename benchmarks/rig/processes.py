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
from pathlib import Path

import psutil
import redis

from eyestream.running.private_redis import find_server

EYESTREAM = (sys.executable, "-P", "-m", "eyestream")
# Only a bound on hanging: nothing here is timed.
PATIENCE = 120


def run(*arguments, **settings):
    command = [*EYESTREAM, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **settings)


def rows(table):
    """The whole rows of CSV text, or of a file that may be growing or absent."""
    if isinstance(table, Path):
        table = table.read_text() if table.exists() else ""
    return list(csv.DictReader(io.StringIO(table[: table.rfind("\n") + 1])))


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
    def __init__(self, *settings):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis(port=self.port, protocol=2)
        super().__init__(
            find_server(), "--bind", "127.0.0.1", "--port", self.port, "--save", "", *settings
        )

    def start(self):
        super().start()
        wait_for(lambda: listens(self.port), "Redis")

    def job_keys(self):
        """Every key but those that a deployment keeps while it has no jobs."""
        lasting = ("frames", "live", "members", "epoch", "problems", "peers")
        keys = [key.decode() for key in self.client.scan_iter()]
        return [key for key in keys if key.split(":")[1] not in lasting]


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

    def run(self, *arguments):
        return run(*arguments, *self._options)

    def status(self):
        return json.loads(self.run("status", "--json").stdout)

    @property
    def logs(self):
        return "".join(program.log for program in self.programs)
