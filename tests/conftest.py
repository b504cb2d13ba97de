"""Fixtures for every test, and the rule that CI skips nothing."""

import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings
from rig.clips import SAMPLE, loop, sample_frames
from rig.processes import RedisServer, Service, run
from rig.rtsp import RtspServer, camera_clip

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def data():
    """The folder of evaluation data, which is not part of the project."""
    folder = Path(os.environ.get("EYESTREAM_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"needs the evaluation data in {folder} (or set EYESTREAM_TEST_DATA)")
    return folder


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("EYESTREAM_TEST_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"a skip is a failure here: {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session")
def program():
    """Finds an outside program, or skips the test."""
    return lambda name: shutil.which(name) or pytest.skip(f"needs {name} on the PATH")


@pytest.fixture
def server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def service(server, tmp_path):
    with Service(server.url, tmp_path / "out") as service:
        yield service
        service.show_logs()  # A test's failure never reaches a fixture's `with`.
        assert "Traceback" not in service.logs


@pytest.fixture(scope="session")
def sample_csv():
    """What `track` prints for the sample clip."""
    done = run("track", SAMPLE)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="session")
def long_clip(tmp_path_factory):
    """Long enough to be interrupted: the sample for three minutes."""
    return loop(SAMPLE, tmp_path_factory.mktemp("long") / "long.mp4", 180)


@pytest.fixture(scope="session")
def long_csv(long_clip):
    done = run("track", long_clip)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """The sample, encoded as a camera would."""
    return camera_clip(tmp_path_factory.mktemp("camera") / "camera.mp4", sample_frames())


@pytest.fixture
def rtsp(program, tmp_path):
    program("mediamtx")
    with RtspServer(tmp_path) as server:
        yield server
