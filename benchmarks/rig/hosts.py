"""Hosts on one machine: network namespaces on a bridge, which share no memory or scratch files."""

import os
import subprocess
import time
from contextlib import ExitStack, contextmanager

from eyestream.running.private_redis import find_server
from rig.processes import Program, Service, wait_for

HOSTS = ("redis", "producer", "worker", "collector")
REDIS = "10.77.0.1"  # Only inside the namespaces made here.
# Hides /dev/shm and the run's folder, but for the host's own part of it, which appears as host/.
_PRIVATE = """
mount -t tmpfs none /dev/shm && mkdir /dev/shm/own && mount --bind "$1/$2" /dev/shm/own &&
mount -t tmpfs none "$1" && mkdir "$1/host" && mount --bind /dev/shm/own "$1/host" &&
shift 2 && exec "$@"
"""


def _ip(line):
    subprocess.run(["ip", *line.split()], check=True)


@contextmanager
def network(folder):
    """Gives a function from a host to the prefix that runs a command there, and the switch."""
    name = f"eyestream{os.getpid()}"
    with ExitStack() as stack:
        for host in ("switch", *HOSTS):
            _ip(f"netns add {name}-{host}")
            stack.callback(_ip, f"netns delete {name}-{host}")
        _ip(f"-n {name}-switch link add bridge up type bridge")
        for number, host in enumerate(HOSTS, 1):
            (folder / host).mkdir(exist_ok=True)
            _ip(f"-n {name}-switch link add {host} type veth peer name eth0 netns {name}-{host}")
            _ip(f"-n {name}-switch link set {host} master bridge up")
            _ip(f"-n {name}-{host} address add 10.77.0.{number}/24 dev eth0")
            _ip(f"-n {name}-{host} link set eth0 up")

        def on(host):
            isolate = ("unshare", "--ipc", "--mount", "sh", "-c", _PRIVATE, "sh", folder, host)
            return ("ip", "netns", "exec", f"{name}-{host}", *isolate)

        yield on, lambda host, how: _ip(f"-n {name}-switch link set {host} {how}")


def run_across_hosts(video, folder, cut=None, seconds=10):
    """The video's track, with the link of the host `cut` pulled for a time in the middle."""
    output = folder / "collector" / f"{video.stem}.csv"
    with network(folder) as (on, link), ExitStack() as stack:
        os.link(video, folder / "producer" / video.name)
        settings = ("--bind", REDIS, "--requirepass", "between-hosts", "--save", "")
        redis = stack.enter_context(Program(*on("redis"), find_server(), *settings))
        wait_for(lambda: "Ready to accept" in redis.log, "Redis")
        service = stack.enter_context(Service(f"redis://:between-hosts@{REDIS}", folder / "host"))
        service.start("work", "--workers", 2, under=on("worker"))
        service.collect(under=on("collector"))
        producer = service.start("produce", folder / "host" / video.name, under=on("producer"))
        if cut:
            partial = output.with_suffix(".csv.partial")
            wait_for(lambda: partial.exists() and partial.stat().st_size > 5000)
            link(cut, "nomaster")  # Its packets vanish, and it is not told.
            time.sleep(seconds)
            assert not output.exists(), "the job ended before the cut could matter"
            link(cut, "master bridge")
        assert producer.wait(600) == 0
    return output.read_text()
