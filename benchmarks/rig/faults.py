"""A file through the service while its processes are killed, frozen, restarted and scaled."""

import random
import signal
import time
from collections import Counter
from itertools import cycle
from threading import Timer

from rig.processes import KEYS, RedisServer, Service

ROLES = ("worker", "collector", "producer")
FAULTS = (*((how, role) for how in ("kill", "freeze") for role in ROLES), ("restart", "Redis"))
# Seconds. Some freezes outlast the leases, and some do not.
FREEZES, PAUSES = (0.3, 6.0), (0.2, 1.2)


def stormy_run(video, folder, seed, rounds):
    """The different outputs, and a count of the faults that struck.

    Each round has every fault once, in a seeded order, and then scales the workers from 1 to 2 or
    back. A second collector shares the folder, to take over from one that is frozen. The job is
    run again whenever it finishes, so that the faults strike on a machine of any speed.
    """
    chance, struck, output = random.Random(seed), Counter(), folder / f"{video.stem}.csv"
    outputs = set()
    with RedisServer() as server, Service(server.url, folder) as service:
        running = {
            "worker": [service.start("work")],
            "collector": [service.collect(), service.collect()],
            "producer": [service.start("produce", video, "--decoders", 2)],
            "Redis": [server],
        }
        workers, thaws = running["worker"], []
        scale = cycle((2, 1))
        for _ in range(rounds):
            for how, role in (*chance.sample(FAULTS, len(FAULTS)), ("scale", "workers")):
                time.sleep(chance.uniform(*PAUSES))
                if running["producer"][0].process.poll() == 0:
                    outputs.add(output.read_bytes())
                    output.unlink()
                _revive(running)
                struck[f"{how} {role}"] += 1
                if how == "scale":
                    count = next(scale)
                    workers += [service.start("work") for _ in range(count - len(workers))]
                    while len(workers) > count:
                        workers.pop().process.terminate()
                    continue
                target = _holder(server, running[role]) or chance.choice(running[role])
                if how == "freeze":
                    target.signal(signal.SIGSTOP)
                    thaws.append(Timer(chance.uniform(*FREEZES), target.signal, [signal.SIGCONT]))
                    thaws[-1].start()
                else:
                    target.restart()
        for thaw in thaws:
            thaw.join()
        time.sleep(1)
        _revive(running)
        assert running["producer"][0].wait(600) == 0
        assert "Traceback" not in service.logs
        return outputs | {output.read_bytes()}, struck


def _revive(running):
    """Do as a process manager would: a role that starts while Redis is down exits."""
    for program in (program for role in ROLES for program in running[role]):
        if not program.running:
            program.restart()


def _holder(server, programs):
    """The one of these that is collecting the job, so that a fault never hits only the standby."""
    for job in server.client.smembers(KEYS + "active"):
        holder = server.client.hget(f"{KEYS}job:{job.decode()}", "collector") or b""
        for program in programs:
            if b"-%d-" % program.process.pid in holder:
                return program
    return None
