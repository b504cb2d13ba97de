"""`produce`, `work` and `collect` against a Redis of their own, with things going wrong."""

import os
import re
import signal
import subprocess
import textwrap

import cv2
import msgpack
import pytest
from rig.clips import SAMPLE, encode, loop, sample_frames
from rig.faults import FAULTS, stormy_run
from rig.processes import KEYS, RedisServer, Service, free_port, rows, run, wait_for


def queued(server):
    return server.client.hlen(KEYS + "queued")


@pytest.fixture
def elsewhere(tmp_path):
    """Options that put a worker on another host, as far as memory goes."""
    (tmp_path / "sockets").mkdir()
    return "--sockets", tmp_path / "sockets"


def idle_remote_worker(service, elsewhere):
    """It keeps its heartbeat, so frames are sent to it, but takes none while `gate` is there."""
    gate = service.folder.parent / "gate"
    gate.touch()
    env = sabotaged(gate.parent, GATE.format(gate=str(gate)))
    service.start("work", *elsewhere, env=env)
    wait_for(lambda: service.status()["workers"])
    return gate


def test_the_service_writes_what_track_does_and_leaves_no_keys(server, service, sample_csv):
    worker, collector = service.start("work"), service.collect()
    assert service.run("produce", SAMPLE).returncode == 0
    assert (service.folder / "sample.csv").read_text() == sample_csv
    assert server.job_keys() == []
    assert (worker.stop(), collector.stop()) == (0, 0)


@pytest.fixture(scope="module")
def hd(tmp_path_factory):
    """A 1080p clip, and what `track` makes of it."""
    folder = tmp_path_factory.mktemp("hd")
    frames = [cv2.resize(frame, (1920, 1080)) for frame in sample_frames()[:30]]
    video = loop(encode(folder / "a.mp4", frames, preset="ultrafast"), folder / "hd.mp4", 8)
    return video, run("track", video).stdout


def test_pixels_stay_out_of_redis_while_the_host_has_a_worker(server, service, elsewhere, hd):
    service.start("work"), service.start("work", *elsewhere), service.collect()
    wait_for(lambda: len(service.status()["workers"]) == 2)
    service.programs[1].signal(signal.SIGSTOP)  # A crowded machine would make it take a share.
    wait_for(lambda: len(service.status()["workers"]) == 1)
    assert service.run("produce", SAMPLE).returncode == 0  # This shares the model.
    before = server.client.info("stats")["total_net_input_bytes"]
    assert service.run("produce", hd[0]).returncode == 0
    assert server.client.info("stats")["total_net_input_bytes"] - before < 4000 * 240
    assert (service.folder / "hd.csv").read_text() == hd[1]


def test_a_worker_on_another_host_takes_over_and_gives_the_same_bytes(
    service, elsewhere, long_clip, long_csv
):
    local = service.start("work")
    service.start("work", *elsewhere), service.collect()
    wait_for(lambda: len(service.status()["workers"]) == 2)
    producer = service.start("produce", long_clip)
    wait_for(lambda: rows(service.folder / "long.csv.partial"))
    local.kill()
    assert producer.wait() == 0
    assert (service.folder / "long.csv").read_text() == long_csv
    assert wait_for(
        lambda: [worker["frames"] > 0 for worker in service.status()["workers"]] == [True]
    )


def test_a_full_redis_makes_a_producer_wait(tmp_path, elsewhere, hd):
    with (
        RedisServer("--maxmemory", "200mb") as server,
        Service(server.url, tmp_path / "out") as service,
    ):
        service.collect()
        gate = idle_remote_worker(service, elsewhere)
        producer = service.start("produce", hd[0], "--budget", "1GB")
        wait_for(lambda: "is full; waiting" in producer.log)
        assert producer.running
        gate.unlink()
        assert producer.wait() == 0
    assert (tmp_path / "out/hd.csv").read_text() == hd[1]


def test_a_producer_keeps_to_its_budget_and_a_cancelled_job_leaves_nothing(
    server, service, elsewhere, long_clip
):
    service.collect(), idle_remote_worker(service, elsewhere)
    producer = service.start("produce", long_clip, "--budget", "20MB")
    wait_for(lambda: queued(server) == 2)
    status = service.status()
    assert 14e6 < status["backlog"]["bytes"] <= 20 << 20
    assert [(s["name"], s["expected"]) for s in status["sources"]] == [("long", 5400)]
    assert "0/5400" in service.run("status").stdout
    assert service.run("cancel", "long").returncode == 0
    assert producer.wait() == 1 and "cancelled" in producer.log
    assert server.job_keys() == [] and service.jobs()["long"]["state"] == "cancelled"
    assert not (service.folder / "long.csv").exists()


def test_unreadable_messages_are_reported_and_harm_nothing(server, service, sample_csv):
    producer = service.start("produce", SAMPLE)
    wait_for(lambda: queued(server))
    [job] = server.client.smembers(KEYS + "active")
    for value in (None, b"\xc1", msgpack.packb([99, "from the future"])):
        fields = {"run": value, "turns": value} if value else {"x": "y"}
        for stream in ("frames", "live", f"results:{job.decode()}"):
            server.client.xadd(KEYS + stream, fields)
    service.start("work")
    service.collect()
    assert producer.wait() == 0
    assert (service.folder / "sample.csv").read_text() == sample_csv
    wait_for(lambda: server.job_keys() == [])
    problems = [problem["message"] for problem in service.status()["problems"]]
    assert len(problems) == 9 and sum("format version 99" in text for text in problems) == 3


@pytest.mark.parametrize("lost", ["entry", "pixels"])
def test_a_run_that_vanishes_is_published_again(server, service, elsewhere, sample_csv, lost):
    gate = idle_remote_worker(service, elsewhere)
    producer = service.start("produce", SAMPLE)
    wait_for(lambda: queued(server) == 4)
    if lost == "entry":
        server.client.xdel(KEYS + "frames", server.client.xrange(KEYS + "frames")[1][0])
    else:
        server.client.delete(server.keys("pixels:*")[20])
    gate.unlink()
    service.collect()
    assert producer.wait() == 0
    assert (service.folder / "sample.csv").read_text() == sample_csv
    assert server.job_keys() == []


# Workers run one of these as they start. The first stands in for a crash in native code on one run.
CRASH = """
from eyestream.workers.analyst import Analyst
from eyestream.shared.messages import unpack_run
serve = Analyst.serve_run

def serve_run(self, shard, delivery):
    if unpack_run(delivery.fields[b"run"]).first == 32 and {when}:
        os.kill(os.getpid(), 9)
    serve(self, shard, delivery)

Analyst.serve_run = serve_run
"""
GATE = """
from eyestream.shared.store import work
take = work.take
work.take = lambda *given: (time.sleep(0.05) or []) if os.path.exists({gate!r}) else take(*given)
"""


def sabotaged(folder, code):
    head = 'import os, sys, time\nif sys.argv and "-c" in sys.orig_argv:'
    (folder / "sitecustomize.py").write_text(head + textwrap.indent(code, "    "))
    return os.environ | {"PYTHONPATH": str(folder)}


def test_a_run_that_kills_every_worker_is_set_aside(service, tmp_path):
    service.start("work", env=sabotaged(tmp_path, CRASH.format(when="True")))
    service.collect()
    done = service.run("produce", SAMPLE)
    assert done.returncode == 1 and "32 frames have error rows" in done.stderr
    failed = [row["status"] == "error" for row in rows(service.folder / "sample.csv")]
    assert failed == [32 <= frame < 64 for frame in range(120)]


def test_a_run_that_is_only_unlucky_is_not(service, tmp_path, sample_csv):
    # Two workers die with it, then two that try it alone die along with their parents.
    when = "delivery.tries <= 4 and (delivery.tries <= 2 or not os.kill(os.getppid(), 9))"
    service.start("work", env=sabotaged(tmp_path, CRASH.format(when=when)))
    service.collect()
    assert service.run("produce", SAMPLE).returncode == 0
    assert (service.folder / "sample.csv").read_text() == sample_csv
    assert service.logs.count("killed by signal 9") == 4


def test_sigterm_drains_a_worker(server, service, long_clip):
    service.start("produce", long_clip)
    worker = service.start("work", "--workers", 2)
    wait_for(lambda: server.keys("results:*"))
    assert worker.stop() == 0
    assert [
        server.client.xpending(key, "workers")["pending"] for key in server.keys("frames*")
    ] == [0, 0]


@pytest.mark.parametrize("same_folder", [True, False])
def test_a_frozen_collector_is_replaced_and_does_no_harm_when_it_wakes(
    server, service, tmp_path, long_clip, long_csv, same_folder
):
    worker, frozen = service.start("work"), service.collect()
    producer = service.start("produce", long_clip)
    [job] = wait_for(lambda: server.keys("job:*"))
    wait_for(lambda: rows(service.folder / "long.csv.partial"))
    first = server.client.hget(job, "collector")
    worker.signal(signal.SIGSTOP)
    frozen.signal(signal.SIGSTOP)
    folder = service.folder if same_folder else tmp_path / "elsewhere"
    service.start("collect", "-o", folder)
    wait_for(lambda: server.client.hget(job, "collector") not in (first, None))
    worker.signal(signal.SIGCONT)
    frozen.signal(signal.SIGCONT)
    assert producer.wait() == 0 and frozen.stop() == 0
    assert (folder / "long.csv").read_text() == long_csv


def test_faults_do_not_change_a_byte(tmp_path, long_clip, long_csv):
    outputs, struck = stormy_run(long_clip, tmp_path, seed=1, rounds=2)
    assert struck.total() == 2 * (len(FAULTS) + 1)
    assert outputs == {long_csv.encode()}


def test_prefixes_keep_deployments_apart(server, tmp_path, sample_csv):
    with (
        Service(server.url, tmp_path / "a", "--prefix", "a") as a,
        Service(server.url, tmp_path / "b", "--prefix", "b") as b,
    ):
        b.start("work"), b.collect(), a.collect()
        producer = a.start("produce", SAMPLE)
        wait_for(lambda: a.status()["backlog"]["runs"] and b.status()["workers"])
        assert a.status()["workers"] == [] == b.status()["sources"]
        a.start("work")
        assert producer.wait() == 0
    assert (tmp_path / "a/sample.csv").read_text() == sample_csv
    assert list((tmp_path / "b").glob("[!.]*")) == []


def test_tls_and_an_acl_user(tmp_path, program, sample_csv):
    program("redis-server")
    key, certificate, port = tmp_path / "key.pem", tmp_path / "cert.pem", free_port()
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl"), *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    settings = (
        *("--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key),
        *("--tls-auth-clients", "no", "--user", "default", "off"),
        *("--user", "eyes", "on", ">p@ss/word", "~eyestream:*", "+@all", "-@dangerous", "+info"),
    )
    url = f"rediss://eyes:p@ss/word@127.0.0.1:{port}/0?ssl_ca_certs={certificate}"
    with RedisServer(*settings):
        assert run("track", SAMPLE, env=os.environ | {"EYESTREAM_REDIS": url}).stdout == sample_csv
        wrong = run("status", "--redis", url.replace("word", "wrong"))
        untrusted = run("status", "--redis", url.partition("?")[0])
    assert "user or password is wrong" in wrong.stderr and "p@ss" not in wrong.stderr
    assert untrusted.returncode == 1 and "certificate verify failed" in untrusted.stderr


def test_a_redis_that_evicts_is_refused_or_else_the_check_is_said_to_be_off():
    [rules] = re.findall(
        r"The user needs `(.*?)`", (SAMPLE.parents[1] / "docs/operations.md").read_text()
    )
    users = (
        "--user",
        "eyes",
        "on",
        ">a",
        *rules.split(),
        "--user",
        "old",
        "on",
        ">a",
        "~*",
        "+@all",
        "-info",
    )
    with RedisServer("--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru", *users) as server:
        documented, blind = (
            run("track", SAMPLE, "--end", 0.1, "--redis", server.url.replace("//", f"//{user}:a@"))
            for user in ("eyes", "old")
        )
    assert documented.returncode == 1 and "noeviction" in documented.stderr
    assert blind.returncode == 0 and "allow its user +info" in blind.stderr
