"""The service's queue of files."""

import os
import shutil
import signal
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from rig.clips import SAMPLE, encode, sample_frames
from rig.processes import KEYS, rows, run, wait_for

from eyestream.shared.store import demand
from eyestream.tracks.metadata import failed_sources


@pytest.fixture
def study(tmp_path):
    for person, count in (("P01", 5), ("P02", 7), ("P10", 9)):
        (tmp_path / "study" / person).mkdir(parents=True)
        encode(tmp_path / "study" / person / "zoom.mp4", sample_frames()[:count])
    return tmp_path / "study"


def states(service):
    return {name: job["state"] for name, job in service.jobs().items()}


def test_a_folder_gives_what_track_does_and_again_only_what_is_missing_or_failed(
    server, service, study, tmp_path
):
    (study / "broken.mp4").write_text("no")
    service.start("work"), service.collect(), service.start("produce", "--media", study)
    options = ("--mirrored", "--model", "ipd")
    done = service.run("submit", study, "--wait", *options)
    assert done.returncode == run("track", study, "-o", f"{tmp_path}/t/", *options).returncode == 1
    assert done.stderr.splitlines()[-1].endswith("broken.mp4: not a video, or too damaged to open")
    for track in (tmp_path / "t").glob("*/*.csv"):
        assert track.read_text() == (service.folder / track.relative_to(tmp_path / "t")).read_text()
    jobs = service.jobs()
    assert (jobs["P02/zoom"]["frames"], jobs["P02/zoom"]["track"]) == (
        7,
        f"{service.folder}/P02/zoom.csv",
    )
    assert jobs["broken"]["state"] == "failed" and "not a video" in jobs["broken"]["cause"]
    assert "1 failed" in service.run("jobs").stdout and len(service.status()["history"]) == 4
    assert [each.name for each in failed_sources(service.folder)] == ["broken"]

    (service.folder / "P01/zoom.csv").unlink()
    shutil.copy(study / "P01/zoom.mp4", study / "broken.mp4")
    again = service.run("submit", study, "--wait", *options)
    assert again.returncode == 0 and "queued 2 files; 2 are done already" in again.stderr
    assert "tracked 10 frames" in again.stderr and server.job_keys() == []


def test_waiting_jobs_say_why_can_be_cancelled_and_outlast_redis(server, service, study):
    alone = service.run("submit", study / "P01")
    assert alone.returncode == 0 and "no collector runs" in alone.stderr
    assert service.jobs()["zoom"]["cause"] == "no collector"
    collector = service.collect()
    wait_for(lambda: service.jobs()["zoom"]["cause"] == "no producer")
    assert service.run("submit", study).returncode == 0
    assert "3 were waiting or running already" in service.run("submit", study).stderr
    assert service.run("cancel", "P02/zoom").returncode == 0
    assert service.status()["batch"]["waiting"] == 3
    wait_for(lambda: len(list(service.folder.glob(".eyestream/queue/*"))) == 3)
    collector.kill(), server.restart(), collector.start()
    wait_for(lambda: list(service.jobs()) == ["zoom", "P01/zoom", "P10/zoom"])
    assert service.run("cancel", study / "P01").returncode == 0
    service.start("work"), service.start("produce", "--media", study)
    wait_for(
        lambda: (
            states(service)
            == {"zoom": "cancelled", "P01/zoom": "cancelled", "P10/zoom": "finished"}
        )
    )
    assert [path.parent.name for path in service.folder.rglob("*.csv")] == ["P10"]
    wait_for(lambda: not list(service.folder.glob(".eyestream/queue/*")))


def test_a_producer_reads_only_below_its_media_and_a_job_that_none_can_read_fails(
    service, study, tmp_path
):
    (study / "P01/link.mp4").symlink_to(SAMPLE)
    service.start("work"), service.collect()
    (
        service.start("produce", "--media", study / "P01"),
        service.start("produce", "--media", study / "P02"),
    )
    wait_for(
        lambda: sum(each["role"] == "file producer" for each in service.status()["members"]) == 2
    )
    done = service.run("submit", study, "--wait")
    assert done.returncode == 1 and done.stderr.count("not below a producer's --media folder") >= 2
    assert states(service) == {
        "P01/zoom": "finished",
        "P02/zoom": "finished",
        "P10/zoom": "failed",
        "P01/link": "failed",
    }
    wait_for(
        lambda: [each.name for each in failed_sources(service.folder)] == ["P01/link", "P10/zoom"]
    )


def test_a_dead_producers_job_goes_on_from_its_checkpoint(service, long_clip, long_csv):
    worker, _ = service.start("work"), service.collect()
    producer = service.start("produce", "--media", long_clip.parent, "--decoders", 1)
    waiting, unfinished = (
        service.start("submit", long_clip, "--wait"),
        service.folder / "long.csv.partial",
    )
    wait_for(lambda: len(rows(unfinished)) > 100)
    worker.signal(signal.SIGSTOP), producer.kill(), worker.signal(signal.SIGCONT)
    wait_for(lambda: service.jobs()["long"]["cause"] == "no producer")
    assert 0 < service.jobs()["long"]["progress"] < 1
    with unfinished.open("r+b") as file:  # A mark shows that these rows are not written again.
        file.write(b"SOURCE")
    service.start("produce", "--media", long_clip.parent)
    assert waiting.wait() == 0
    assert (service.folder / "long.csv").read_text() == long_csv.replace("source", "SOURCE", 1)
    assert service.status()["workers"][0]["frames"] < 5400 + 200


def test_a_file_that_kills_its_producers_fails_alone(service, study, tmp_path):
    code = """
    from eyestream.producers.files.decoding import Decoding
    from eyestream.shared.store import members
    run, members.HEARTBEAT = Decoding.run, 0.1
    Decoding.run = lambda self: os._exit(9) if "P02" in self._job.name else run(self)
    """
    head = 'import os, sys\nif "eyestream-producer" in sys.orig_argv:'
    (tmp_path / "sitecustomize.py").write_text(head + code)
    service.start("work"), service.collect()
    service.start("produce", "--media", study, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    done = service.run("submit", study, "--wait")
    assert done.returncode == 1 and "each producer that tried it died" in done.stderr
    assert states(service) == {"P01/zoom": "finished", "P02/zoom": "failed", "P10/zoom": "finished"}


def test_a_url_is_submitted_and_its_password_is_never_shown(server, service, sample_csv):
    handler = partial(SimpleHTTPRequestHandler, directory=SAMPLE.parent)
    service.start("work"), service.collect(), service.start("produce")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as web:
        Thread(target=web.serve_forever, daemon=True).start()
        done = service.run(
            "submit", f"http://me:hunter2@127.0.0.1:{web.server_port}/sample.mp4", "--wait"
        )
        web.shutdown()
    assert done.returncode == 0 and (service.folder / "sample.csv").read_text() == sample_csv
    kept = [server.client.hgetall(key) for key in server.keys("job:*")]
    assert "hunter2" not in f"{done.stderr}{service.jobs()}{service.logs}{kept}"
    assert "source add" in service.run("submit", "rtsp://127.0.0.1/door").stderr


def test_the_history_is_bounded(server, monkeypatch):
    from eyestream.shared.store import Address, Store, files, jobs, shards

    monkeypatch.setattr(shards, "KEPT_JOBS", 5)
    monkeypatch.setattr(shards, "_script", shards._script.__wrapped__)
    store, ids = Store(Address(server.url)), [f"{number:024}" for number in range(9)]
    files.submit(store, [files.Submission(each, b"", b"", 1) for each in ids])
    assert all(files.cancel(store, each) for each in ids)
    assert jobs.ids_in(store, "history") == ids[-5:]
    assert server.keys("job:*") == [f"{KEYS}job:{each}" for each in ids[-5:]]


def workers(*busy):
    return [{"role": "worker", "busy": share} for share in busy]


FILES = {"role": "file producer", "shared": True, "decoders": 2, "busy": 1}
CAMERAS = {"role": "camera producer", "shared": True, "cameras": 10, "cores": 2, "load": 1.5}


@pytest.mark.parametrize(
    ("members", "waiting", "expected"),
    [
        ([*workers(0.2, 0.2), FILES], 98, (1, 50)),  # Decoding is the limit.
        ([*workers(*[0.95] * 20), FILES], 98, (40, 1)),  # Workers are.
        ([*workers(0.7), CAMERAS], 0, (2, 2)),
        ([], 3, (1, 1)),
    ],
)
def test_autoscalers_are_asked_for_what_limits_the_work(members, waiting, expected):
    counts = demand.Summary(1, waiting, 0, 0, 0, 0, None)
    assert demand.wanted(members, counts) == expected
