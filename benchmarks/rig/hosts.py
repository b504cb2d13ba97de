"""Hosts on one machine: network namespaces on a bridge, which share no memory or scratch files."""

import os
import subprocess
import time
from contextlib import ExitStack, contextmanager

import redis

from eyestream.running.private_redis import find_server
from rig.processes import Program, Service, wait_for

REDIS = "10.77.0.1"  # Only inside the namespaces made here.
URL = f"redis://:between-hosts@{REDIS}"
# Hides /dev/shm and the run's folder, but for the host's own part of it, which appears as host/.
_PRIVATE = """
mount -t tmpfs none /dev/shm && mkdir /dev/shm/own && mount --bind "$1/$2" /dev/shm/own &&
mount -t tmpfs none "$1" && mkdir "$1/host" && mount --bind /dev/shm/own "$1/host" &&
shift 2 && exec "$@"
"""


def _ip(line):
    subprocess.run(["ip", *line.split()], check=True)


class Network:
    """Each host has `folder`/NAME, which it sees as `folder`/host. One named redis runs Redis."""

    def __init__(self, name, folder):
        self._name, self._folder = name, folder
        self.client = None  # Reaches Redis through a socket, from outside.

    def on(self, host, core=None):
        """The prefix that runs a command on a host, and perhaps on one core."""
        isolate = ("unshare", "--ipc", "--mount", "sh", "-c", _PRIVATE, "sh", self._folder, host)
        pin = () if core is None else ("taskset", "-c", core)
        return (*pin, "ip", "netns", "exec", f"{self._name}-{host}", *isolate)

    def cut(self, host):
        """Its packets vanish, and it is not told."""
        _ip(f"-n {self._name}-switch link set dev {host} nomaster")

    def mend(self, host):
        _ip(f"-n {self._name}-switch link set dev {host} master bridge")


@contextmanager
def network(folder, *hosts):
    name = f"eyestream{os.getpid()}"
    with ExitStack() as stack:
        for host in ("switch", "redis", *hosts):
            _ip(f"netns add {name}-{host}")
            stack.callback(_ip, f"netns delete {name}-{host}")
        _ip(f"-n {name}-switch link add bridge up type bridge")
        for number, host in enumerate(("redis", *hosts), 1):
            (folder / host).mkdir(parents=True, exist_ok=True)
            peer = f"peer name eth0 netns {name}-{host}"
            _ip(f"-n {name}-switch link add name {host} type veth {peer}")
            _ip(f"-n {name}-switch link set dev {host} master bridge up")
            _ip(f"-n {name}-{host} address add 10.77.0.{number}/24 dev eth0")
            _ip(f"-n {name}-{host} link set eth0 up")
        found = Network(name, folder)
        settings = ("--bind", REDIS, "--requirepass", "between-hosts", "--save", "")
        own_socket = ("--unixsocket", "/dev/shm/own/s")
        command = (*found.on("redis"), find_server(), *settings, *own_socket)
        server = stack.enter_context(Program(*command))
        wait_for(lambda: "eady to accept" in server.log, "Redis")
        socket = os.open(folder / "redis", os.O_RDONLY)  # The path itself may be too long.
        stack.callback(os.close, socket)
        found.client = redis.Redis(
            unix_socket_path=f"/proc/self/fd/{socket}/s", password="between-hosts", protocol=2
        )
        found.server = server
        yield found


def run_across_hosts(video, folder, cut=None, seconds=10):
    """The video's track, with the link of the host `cut` pulled for a time in the middle."""
    output = folder / "collector" / f"{video.stem}.csv"
    with (
        network(folder, "producer", "worker", "collector") as hosts,
        Service(URL, folder / "host") as service,
    ):
        os.link(video, folder / "producer" / video.name)
        service.start("work", "--workers", 2, under=hosts.on("worker"))
        service.collect(under=hosts.on("collector"))
        producer = service.start(
            "produce", folder / "host" / video.name, under=hosts.on("producer")
        )
        if cut:
            partial = output.with_suffix(".csv.partial")
            wait_for(lambda: partial.exists() and partial.stat().st_size > 5000)
            hosts.cut(cut)
            time.sleep(seconds)
            assert not output.exists(), "the job ended before the cut could matter"
            hosts.mend(cut)
        assert producer.wait(600) == 0
    return output.read_text()
