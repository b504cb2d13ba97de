"""`produce`, `work` and `collect` against a Redis of their own, with things going wrong."""

import os
import signal
import subprocess

import cv2
import msgpack
import numpy as np
import pytest
from rig.clips import SAMPLE, encode, loop, sample_frames
from rig.faults import FAULTS, calm_run, stormy_run
from rig.processes import RedisServer, Service, free_port, rows, run, wait_for


def backlog(server):
    return server.client.xlen("eyestream:frames")


def test_the_service_writes_what_track_does_and_leaves_no_keys(server, service, sample_csv):
    worker, collector = service.start("work"), service.collect()
    assert service.run("produce", SAMPLE).returncode == 0
    assert (service.folder / "sample.csv").read_text() == sample_csv
    assert server.job_keys() == [] and backlog(server) == 0
    assert (worker.stop(), collector.stop()) == (0, 0)


def test_files_of_one_name_keep_apart_and_a_second_run_changes_nothing(service, tmp_path):
    service.start("work")
    service.collect()
    for folder, count in (("a", 5), ("b", 7)):
        (tmp_path / folder).mkdir()
        encode(tmp_path / folder / "clip.mp4", sample_frames()[:count])
    for folder in "aba":
        assert service.run("produce", tmp_path / folder / "clip.mp4").returncode == 0
    found = {path.name: len(rows(path)) for path in service.folder.glob("*.csv")}
    assert found == {"clip.csv": 5, "clip-2.csv": 7}


def test_a_full_redis_makes_a_producer_wait(tmp_path):
    frames = [cv2.resize(frame, (1920, 1080)) for frame in sample_frames()[:30]]
    video = loop(encode(tmp_path / "a.mp4", frames, preset="ultrafast"), tmp_path / "hd.mp4", 14)
    with RedisServer("--maxmemory", "128mb") as server, Service(server.url, tmp_path) as service:
        service.collect()
        producer = service.start("produce", video, "--budget", "1GB")
        wait_for(lambda: "is full; waiting" in producer.log)
        assert producer.running
        service.start("work")
        assert producer.wait() == 0
        received = server.client.info("commandstats")["cmdstat_strlen"]["calls"]
    assert received == 14  # Each run once.
    full, reduced = rows(run("track", video).stdout), rows(tmp_path / "hd.csv")
    assert len(full) == len(reduced) == 420
    for name in ("left_x", "left_y", "right_x", "right_y"):
        difference = [float(a[name]) - float(b[name]) for a, b in zip(full, reduced, strict=True)]
        assert np.abs(difference).max() < 0.02 * 240


def test_a_producer_keeps_to_its_budget_and_a_cancelled_job_leaves_nothing(
    server, service, long_clip
):
    service.collect()
    producer = service.start("produce", long_clip, "--budget", "20MB")
    wait_for(lambda: backlog(server) == 2)
    status = service.status()
    assert 14e6 < status["backlog"]["bytes"] <= 20 << 20
    assert [(s["name"], s["expected"]) for s in status["sources"]] == [("long", 5400)]
    assert "0/5400" in service.run("status").stdout
    assert service.run("cancel", "long").returncode == 0
    assert producer.wait() == 1 and "cancelled" in producer.log
    assert server.job_keys() == [] and backlog(server) == 0
    assert not (service.folder / "long.csv").exists()


def test_unreadable_messages_are_reported_and_harm_nothing(server, service, sample_csv):
    producer = service.start("produce", SAMPLE)
    wait_for(lambda: backlog(server) == 4)
    [job] = server.client.smembers("eyestream:jobs")
    for fields in ({"x": "y"}, {"run": b"\xc1"}, {"run": msgpack.packb([99, "from the future"])}):
        server.client.xadd("eyestream:frames", fields)
        server.client.xadd("eyestream:live", fields)
        server.client.xadd(b"eyestream:results:" + job, fields)
    service.start("work")
    service.collect()
    assert producer.wait() == 0
    assert (service.folder / "sample.csv").read_text() == sample_csv
    wait_for(lambda: backlog(server) == 0)
    problems = [problem["message"] for problem in service.status()["problems"]]
    assert len(problems) == 6 and sum("format version 99" in text for text in problems) == 1


@pytest.mark.parametrize("lost", ["entry", "pixels"])
def test_a_run_that_vanishes_is_published_again(server, service, sample_csv, lost):
    producer = service.start("produce", SAMPLE)
    wait_for(lambda: backlog(server) == 4)
    entry, fields = server.client.xrange("eyestream:frames")[1]
    if lost == "entry":
        server.client.xdel("eyestream:frames", entry)
    else:
        server.client.delete(fields[b"pixels"])
    service.start("work")
    service.collect()
    assert producer.wait() == 0
    assert (service.folder / "sample.csv").read_text() == sample_csv
    assert server.job_keys() == []


# Workers import this as they start. It stands in for a crash in native code on one run.
SABOTAGE = """
import os, sys
if sys.argv and "-c" in sys.orig_argv:
    from eyestream.workers.analyst import Analyst
    from eyestream.shared.messages import unpack_run
    serve = Analyst.serve_run

    def serve_run(self, delivery):
        if unpack_run(delivery.head).first == 32 and {when}:
            os.kill(os.getpid(), 9)
        serve(self, delivery)

    Analyst.serve_run = serve_run
"""


def sabotaged(folder, when):
    (folder / "sitecustomize.py").write_text(SABOTAGE.format(when=when))
    return os.environ | {"PYTHONPATH": str(folder)}


def test_a_run_that_kills_every_worker_is_set_aside(service, tmp_path):
    service.start("work", env=sabotaged(tmp_path, "True"))
    service.collect()
    done = service.run("produce", SAMPLE)
    assert done.returncode == 1 and "32 frames have error rows" in done.stderr
    failed = [row["status"] == "error" for row in rows(service.folder / "sample.csv")]
    assert failed == [32 <= frame < 64 for frame in range(120)]


def test_a_run_that_is_only_unlucky_is_not(service, tmp_path, sample_csv):
    # Two workers die with it, then two that try it alone die along with their parents.
    when = "delivery.tries <= 4 and (delivery.tries <= 2 or not os.kill(os.getppid(), 9))"
    service.start("work", env=sabotaged(tmp_path, when))
    service.collect()
    assert service.run("produce", SAMPLE).returncode == 0
    assert (service.folder / "sample.csv").read_text() == sample_csv
    assert service.logs.count("killed by signal 9") == 4


def test_sigterm_drains_a_worker(server, service, long_clip):
    service.start("produce", long_clip)
    worker = service.start("work", "--workers", 2)
    wait_for(lambda: any(map(server.client.xlen, server.client.keys("*:results:*"))))
    assert worker.stop() == 0
    assert server.client.xpending("eyestream:frames", "workers")["pending"] == 0


@pytest.mark.parametrize("same_folder", [True, False])
def test_a_frozen_collector_is_replaced_and_does_no_harm_when_it_wakes(
    server, service, tmp_path, long_clip, long_csv, same_folder
):
    worker, frozen = service.start("work"), service.collect()
    producer = service.start("produce", long_clip)
    [job] = wait_for(lambda: server.client.keys("eyestream:job:*"))
    wait_for(lambda: int(server.client.hget(job, "written") or 0))
    first = server.client.hget(job, "collector")
    frozen.signal(signal.SIGSTOP)
    worker.signal(signal.SIGSTOP)
    folder = service.folder if same_folder else tmp_path / "elsewhere"
    service.start("collect", "-o", folder)
    wait_for(lambda: server.client.hget(job, "collector") != first)
    worker.signal(signal.SIGCONT)
    frozen.signal(signal.SIGCONT)
    assert producer.wait() == 0 and frozen.stop() == 0
    assert (folder / "long.csv").read_text() == long_csv


@pytest.fixture(scope="module")
def storm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calm")
    video = loop(SAMPLE, folder / "storm.mp4", 400)
    return video, calm_run(video, folder)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_faults_do_not_change_a_byte(storm, tmp_path, seed):
    output, struck = stormy_run(storm[0], tmp_path, seed, rounds=2)
    assert struck.total() > len(FAULTS)
    assert output == storm[1]


def test_prefixes_keep_deployments_apart(server, tmp_path, sample_csv):
    with (
        Service(server.url, tmp_path / "a", "--prefix", "a") as a,
        Service(server.url, tmp_path / "b", "--prefix", "b") as b,
    ):
        b.start("work"), b.collect(), a.collect()
        producer = a.start("produce", SAMPLE)
        wait_for(lambda: a.status()["backlog"]["runs"] == 4 and b.status()["workers"])
        assert a.status()["workers"] == [] == b.status()["sources"]
        a.start("work")
        assert producer.wait() == 0
    assert (tmp_path / "a/sample.csv").read_text() == sample_csv
    assert list((tmp_path / "b").iterdir()) == []


def test_tls_and_an_acl_user(tmp_path, program, sample_csv):
    program("redis-server")
    key, certificate, port = tmp_path / "key.pem", tmp_path / "cert.pem", free_port()
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl"), *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    settings = (
        *("--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key),
        *("--tls-auth-clients", "no", "--user", "default", "off"),
        *("--user", "eyes", "on", ">p@ss/word", "~eyestream:*", "+@all", "-@dangerous"),
    )
    url = f"rediss://eyes:p@ss/word@127.0.0.1:{port}/0?ssl_ca_certs={certificate}"
    with RedisServer(*settings):
        assert run("track", SAMPLE, env=os.environ | {"EYESTREAM_REDIS": url}).stdout == sample_csv
        wrong = run("status", "--redis", url.replace("word", "wrong"))
        untrusted = run("status", "--redis", url.partition("?")[0])
    assert "user or password is wrong" in wrong.stderr and "p@ss" not in wrong.stderr
    assert untrusted.returncode == 1 and "certificate verify failed" in untrusted.stderr


def test_a_redis_that_evicts_is_refused():
    with RedisServer("--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru") as server:
        done = run("produce", SAMPLE, "--redis", server.url)
    assert done.returncode == 1 and "noeviction" in done.stderr
