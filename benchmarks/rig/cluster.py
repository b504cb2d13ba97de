"""A real Redis Cluster on loopback: three masters, each with a replica."""

from contextlib import ExitStack, suppress

import redis

from rig.processes import RedisServer, free_port, wait_for

SLOTS = 16384


class RedisCluster:
    def __init__(self, node_timeout=2.0):
        with ExitStack() as stack:
            settings = (
                *("--cluster-enabled", "yes", "--cluster-node-timeout", round(1000 * node_timeout)),
                *("--repl-diskless-sync-delay", 0, "--cluster-replica-validity-factor", 0),
            )
            self.servers, buses = [], [free_port() for _ in range(6)]
            for bus in buses:
                self.servers.append(
                    stack.enter_context(RedisServer(*settings, "--cluster-port", bus))
                )
            masters, replicas = self.servers[:3], self.servers[3:]
            for index, master in enumerate(masters):
                _cluster(master, "ADDSLOTSRANGE", index * SLOTS // 3, (index + 1) * SLOTS // 3 - 1)
                _cluster(master, "SET-CONFIG-EPOCH", index + 1)
            for server in self.servers:
                for other, bus in zip(self.servers, buses, strict=True):
                    if other is not server:
                        _cluster(server, "MEET", "127.0.0.1", other.port, bus)
            for master, replica in zip(masters, replicas, strict=True):
                wait_for(lambda: _replicates(replica, master), "a replica")  # noqa: B023
            wait_for(self.is_whole, "the cluster")
            self._stack = stack.pop_all()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    @property
    def url(self):
        return next(server.url for server in self.servers if server.running)

    def masters(self):
        return [server for server in self.servers if server.running and _role(server) == "master"]

    def is_up(self, servers=None):
        """Whether these nodes, or all that run, have three masters and serve every slot."""
        servers = servers or [server for server in self.servers if server.running]
        with suppress(redis.RedisError):
            up = all(b"cluster_state:ok" in _cluster(server, "INFO") for server in servers)
            return up and [*map(_role, servers)].count("master") == 3
        return False

    def is_whole(self):
        """Whether each master also has a replica that all nodes know of, and that is in step."""
        with suppress(redis.RedisError):
            links = [s.client.info("replication").get("master_link_status") for s in self.servers]
            known = (_cluster(server, "NODES").count(b"slave ") for server in self.servers)
            return links.count("up") == 3 and set(known) == {3} and self.is_up()
        return False

    def busy_slots(self, master):
        """Those of its slots that have a shard's keys."""
        keys = master.client.scan_iter("*{*}*", count=1000)
        return sorted({redis.crc.key_slot(key) for key in keys})

    def move_slot(self, slot, source, target, pause=lambda: None):
        """As `redis-cli --cluster reshard` does, with a `pause` after each few keys."""
        _cluster(target, "SETSLOT", slot, "IMPORTING", _cluster(source, "MYID"))
        _cluster(source, "SETSLOT", slot, "MIGRATING", _cluster(target, "MYID"))
        while keys := _cluster(source, "GETKEYSINSLOT", slot, 10):
            source.client.migrate("127.0.0.1", target.port, keys, 0, 60_000, replace=True)
            pause()
        for server in dict.fromkeys((target, source, *self.masters())):
            _cluster(server, "SETSLOT", slot, "NODE", _cluster(target, "MYID"))


def _cluster(server, *arguments):
    return server.client.execute_command("CLUSTER", *arguments)


def _role(server):
    return server.client.info("replication")["role"]


def _replicates(replica, master):
    with suppress(redis.ResponseError):  # It has not yet heard of the master.
        return _cluster(replica, "REPLICATE", _cluster(master, "MYID"))
    return False
