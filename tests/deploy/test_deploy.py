"""The deploy script and separate hosts, run for real. The other files are validated."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import psutil
import pytest
import yaml
from rig.clips import SAMPLE, encode, loop, sample_frames
from rig.hosts import run_across_hosts
from rig.processes import Program, alive, rows, run, wait_for

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def check(*command, **settings):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_script_starts_scales_shows_and_stops(program, tmp_path_factory, long_clip, long_csv):
    program("supervisord"), program("redis-server")
    home = tmp_path_factory.mktemp("h") / "a b@%"
    settings = {"env": os.environ | {"EYESTREAM_HOME": str(home)}}

    def script(*arguments):
        return check(DEPLOY / "eyestream-service", *arguments, **settings)

    def workers():
        return {w["name"] for w in json.loads(script("eyestream", "status", "--json"))["workers"]}

    try:
        script("up")
        first = wait_for(workers)
        with Program(
            DEPLOY / "eyestream-service", "eyestream", "produce", long_clip, **settings
        ) as job:
            script("scale", 3)
            wait_for(lambda: len(workers()) == 3)
            script("scale", 1)
            assert workers() == first
            assert job.wait() == 0
        assert (home / "tracks/long.csv").read_text() == long_csv
        assert re.search(r"worker-1 +RUNNING.*Backlog: 0 runs", script("status"), re.S)
        family = psutil.Process(int((home / "supervisord.pid").read_text())).children(True)
        assert not any(member.net_connections("inet") for member in family)
        assert "NOAUTH" in check(program("redis-cli"), "-s", home / "redis.sock", "ping")
    finally:
        script("down")
    assert len(family) >= 6 and not any(map(alive, family))


def test_separate_hosts_give_the_same_track_through_a_cut_link(program, tmp_path):
    program("ip"), program("unshare")
    if os.geteuid():
        pytest.skip("needs root, to make network namespaces")
    frames = [cv2.resize(frame, (1280, 720)) for frame in sample_frames()[:30]]
    video = loop(encode(tmp_path / "a.mp4", frames, preset="ultrafast"), tmp_path / "v.mp4", 50)
    (tmp_path / "calm").mkdir(), (tmp_path / "cut").mkdir()
    calm = run_across_hosts(video, tmp_path / "calm")
    assert run_across_hosts(video, tmp_path / "cut", cut="worker") == calm
    names = ("left_x", "left_y", "right_x", "right_y")
    one_host, across = (
        np.array([[float(row[name]) for name in names] for row in rows(table)]).reshape(-1, 2)
        for table in (run("track", video).stdout, calm)
    )
    assert np.linalg.norm(one_host - across, axis=1).max() < 0.02 * 160


def test_the_systemd_units(program, tmp_path):
    for unit in (DEPLOY / "systemd").iterdir():
        text = unit.read_text().replace("/opt/eyestream/bin", str(Path(sys.executable).parent))
        (tmp_path / unit.name).write_text(text)
    check(program("systemd-analyze"), "verify", "--recursive-errors=no", *tmp_path.iterdir())


def test_the_dockerfile(program):
    check(program("hadolint"), DEPLOY / "Dockerfile")


def test_compose_needs_a_password_publishes_no_redis_and_can_scale(program):
    command = (program("docker-compose"), "-f", DEPLOY / "compose.yaml", "--env-file", os.devnull)
    with pytest.raises(AssertionError, match="is missing a value"):
        check(*command, "config", "-q")
    secrets = os.environ | {"REDIS_PASSWORD": "a", "EYESTREAM_TOKEN": "b"}
    services = json.loads(check(*command, "config", "--format", "json", env=secrets))["services"]
    assert [name for name, service in services.items() if "ports" in service] == ["dashboard"]
    assert services["dashboard"]["ports"][0]["host_ip"] == "127.0.0.1"
    assert not {"container_name", "volumes"} & set(services["worker"])


def test_the_kubernetes_manifests(program):
    # The validator has no schemas for KEDA's kinds, so their references are checked here.
    names = yaml.safe_load((DEPLOY / "kubernetes/kustomization.yaml").read_text())["resources"]
    files = [DEPLOY / "kubernetes" / name for name in names if name != "autoscaling.yaml"]
    check(program("kubernetes-validate"), "--strict", *files)
    login, scaler = yaml.safe_load_all((DEPLOY / "kubernetes/autoscaling.yaml").read_text())
    worker = yaml.safe_load((DEPLOY / "kubernetes/worker.yaml").read_text())
    assert scaler["spec"]["scaleTargetRef"]["name"] == worker["metadata"]["name"]
    assert {t["authenticationRef"]["name"] for t in scaler["spec"]["triggers"]} == {
        login["metadata"]["name"]
    }


def test_keda_watches_a_list_that_grows_when_workers_are_short(server, service):
    _, scaler = yaml.safe_load_all((DEPLOY / "kubernetes/autoscaling.yaml").read_text())
    watched = [trigger["metadata"]["listName"] for trigger in scaler["spec"]["triggers"]]
    assert not any(map(server.client.llen, watched))
    service.collect(), service.start("produce", SAMPLE)
    wait_for(lambda: all(map(server.client.llen, watched)))


def test_the_wheel_tracks_from_a_read_only_install_with_no_home(program, tmp_path, sample_csv):
    if os.geteuid():
        pytest.skip("needs root, to mount the install read-only")
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info"))
    check(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-compile",
        "--target",
        site,
        source,
    )
    assert sorted(p.name.split("-")[0] for p in site.iterdir()) == ["bin", "eyestream", "eyestream"]
    locked = 'mount --bind -o ro "$0" "$0" && exec "$@"'
    where = {"PYTHONPATH": str(site), "HOME": str(site), "XDG_CACHE_HOME": str(site)}
    command = (program("unshare"), "-m", "sh", "-c", locked, site, site / "bin/eyestream")
    env = os.environ | where | {"TMPDIR": str(tmp_path)}
    assert check(*command, "track", SAMPLE, env=env, cwd=tmp_path) == sample_csv
    assert list(tmp_path.glob("eyestream-kernels-*/**/*.nbi"))
