"""Recordings and cameras on a web server that pauses, drops, refuses or stops."""

import time
from base64 import b64encode
from contextlib import closing
from itertools import count, islice

import av
import pytest
from rig.clips import SAMPLE, encode, small_frames
from rig.processes import rows, run
from rig.web import WebServer, certificate

from eyestream.inputs import Login, find_inputs
from eyestream.producers.decode import web
from eyestream.producers.decode.connection import Connection
from eyestream.producers.decode.recording import Recording
from eyestream.producers.decode.refusals import Refused
from eyestream.shared.cameras import Camera
from eyestream.shared.errors import InputError
from eyestream.shared.options import Options
from eyestream.shared.urls import Url

COUNT, SEGMENT = 180, 15
GOP = {"g": SEGMENT, "sc_threshold": 0, "bf": 0}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder, frames = tmp_path_factory.mktemp("web"), small_frames(COUNT)
    for name in ("a.mp4", "a.ts", "a.mkv"):
        encode(folder / name, frames, **GOP)
    hls = {"hls_time": "0.5", "hls_list_size": "0"}
    encode(folder / "p.m3u8", frames, muxer=hls, **GOP)
    encode(folder / "one_file.m3u8", frames, muxer=hls | {"hls_flags": "single_file"}, **GOP)
    (folder / "key").write_bytes(bytes(range(16)))
    (folder / "key_info").write_text(f"key\n{folder}/key\n")
    locked = {"hls_key_info_file": f"{folder}/key_info"}
    encode(folder / "encrypted.m3u8", frames, muxer=hls | locked, **GOP)
    return folder


def from_folder(folder, ranges=True):
    def answer(request):
        path = folder / request.path.partition("?")[0].rpartition("/")[2]
        request.send_file(path.read_bytes(), ranges) if path.exists() else request.send_error(404)

    return answer


def pictures(location, **start):
    with closing(Recording(location, Options())) as recording:
        frames = [(*f[:2], f.frame.to_ndarray().tobytes()) for f in recording.read(**start)]
        return frames, recording.problem


def recorded(url, ca_file=None):
    [file] = find_inputs([url], Login(ca_file=ca_file)).files
    return pictures(file.location)


def received(url, limit=None, ca_file=None):
    """A connection's frames, and why it ended."""
    frames = []
    try:
        with closing(Connection(Camera("cam", url, ca_file=ca_file), Options())) as connection:
            frames.extend(islice(connection.frames(), limit))
    except InputError as error:
        return frames, str(error)
    return frames, ""


def test_a_download_goes_on_after_a_long_pause(sample_csv):
    def answer(request):
        data = request.begin_file(SAMPLE.read_bytes(), ranges=False)
        request.wfile.write(data[:-9000])
        time.sleep(6)
        request.wfile.write(data[-9000:])

    with WebServer(answer) as server:
        done = run("track", f"{server.url}/sample.mp4")
    assert (done.returncode, done.stdout) == (0, sample_csv)


@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
@pytest.mark.parametrize("ranges", [True, False])
def test_a_download_that_is_dropped_again_and_again_gives_the_file(clips, name, ranges):
    data, tries = (clips / name).read_bytes(), count()

    def answer(request):
        if (number := next(tries)) == 3:
            return request.send_error(503)
        return request.wfile.write(
            request.begin_file(data, ranges)[: (number + 1) * len(data) // 7]
        )

    with WebServer(answer) as server:
        assert recorded(f"{server.url}/{name}") == pictures(clips / name)


@pytest.mark.parametrize("chunked", [True, False])
@pytest.mark.parametrize("name", ["a.ts", "a.mkv"])
def test_a_file_of_unknown_length_is_a_file(clips, name, chunked):
    data, tries = (clips / name).read_bytes(), count()

    def answer(request):
        request.begin(**{"Transfer_Encoding": "chunked"} if chunked else {})
        body = b"%x\r\n%s\r\n0\r\n\r\n" % (len(data), data) if chunked else data
        request.wfile.write(body[: len(body) // 2] if chunked and next(tries) % 2 else body)

    with WebServer(answer) as server:
        assert recorded(f"{server.url}/get?id=1") == pictures(clips / name)


def test_a_busy_server_is_asked_again(clips):
    def answer(request):
        busy = len(server.requests) < 3
        request.send_error(503) if busy else request.send_file((clips / "a.ts").read_bytes())

    with WebServer(answer) as server:
        assert recorded(f"{server.url}/video") == pictures(clips / "a.ts")


@pytest.mark.parametrize("path", ["gone.webm", "gone.ts", "download?token=hunter2"])
def test_a_missing_file_fails(clips, path):
    with WebServer(from_folder(clips)) as server:
        done = run("track", f"{server.url}/{path}")
    assert done.returncode == 1 and "404 Not Found" in done.stderr and "hunter2" not in done.stderr


@pytest.mark.parametrize("later", ["changed", "gone", "silent"])
def test_a_download_that_cannot_go_on_gives_its_frames_and_the_cause(clips, monkeypatch, later):
    monkeypatch.setattr(web.WebSession.__init__, "__defaults__", (False, 1.0))
    data = (clips / "a.ts").read_bytes()

    def answer(request):
        if len(server.requests) == 1:
            request.wfile.write(request.begin_file(data, ranges=False)[: len(data) // 2])
        elif later == "changed":
            request.send_file(data * 2)
        elif later == "gone":
            request.send_error(404)

    with WebServer(answer) as server:
        frames, problem = pictures(Url.parse(f"{server.url}/a.ts"))
    cause = {"changed": "changed on the server", "gone": "404", "silent": "closed the connection"}
    assert frames[:60] == pictures(clips / "a.ts")[0][:60] and cause[later] in problem


def test_an_mp4_on_a_server_is_sought_by_its_index(clips):
    with WebServer(from_folder(clips)) as server:
        url = Url.parse(f"{server.url}/a.mp4")
        assert pictures(url, number=170) == pictures(clips / "a.mp4", number=170)
        with closing(Recording(url, Options())) as recording:
            assert len(recording.keyframes()[0]) == COUNT // SEGMENT - 1


def test_a_login_and_an_at_sign_in_the_path_reach_the_server(clips):
    def answer(request):
        if request.headers["Authorization"] == f"Basic {b64encode(b'me:p@ss/1').decode()}":
            return request.send_file((clips / "a.mp4").read_bytes())
        return request.begin(401, WWW_Authenticate='Basic realm="x"', Content_Length=0)

    with WebServer(answer) as server:
        url = server.url.replace("//", "//me:p@ss/1@") + "/my talk@2x.mp4"
        assert Url.parse(url).rest.startswith("127.0.0.1:")
        assert find_inputs([url], Login()).files[0].name == "my talk@2x"
        assert recorded(url) == pictures(clips / "a.mp4")
        assert {request.path for request in server.requests} == {"/my%20talk@2x.mp4"}
        with pytest.raises(InputError, match="wrong user or password"):
            recorded(url.replace("p@ss", "other"))


@pytest.mark.parametrize("name", ["p.m3u8", "one_file.m3u8", "encrypted.m3u8"])
def test_a_closed_playlist_is_a_recording_wherever_it_has_moved(clips, name):
    def answer(request):
        if request.path.startswith("/moved/"):
            return from_folder(clips)(request)
        return request.begin(302, Location=f"/moved/{name}", Content_Length=0)

    with WebServer(answer) as server:
        assert recorded(f"{server.url}/watch") == pictures(clips / "a.ts")


def test_a_recording_that_lacks_a_segment_says_so(clips):
    def answer(request):
        request.send_error(404) if request.path == "/p5.ts" else from_folder(clips)(request)

    with WebServer(answer) as server:
        frames, problem = recorded(f"{server.url}/p.m3u8")
    assert len(frames) == 5 * SEGMENT and "404" in problem


@pytest.mark.parametrize("line", ["file://{}/p0.ts", "crypto+file://{}/p0.ts"])
def test_a_playlist_on_a_server_cannot_name_a_local_file(clips, line):
    text = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{line.format(clips)}\n#EXT-X-ENDLIST\n"
    with (
        WebServer(lambda request: request.send_file(text.encode())) as server,
        pytest.raises(InputError),
    ):
        pictures(Url.parse(f"{server.url}/p.m3u8"))


def live_playlist(clips, newest):
    """Serves the last three segments up to `newest()`."""

    def answer(request):
        if request.path == "/master.m3u8":
            return request.send_file(b"#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\nlive.m3u8\n")
        if request.path.endswith(".ts"):
            return from_folder(clips)(request)
        last = newest()
        lines = ["#EXTM3U", "#EXT-X-TARGETDURATION:1", f"#EXT-X-MEDIA-SEQUENCE:{last - 2}"]
        lines += [f"#EXTINF:0.5,\np{number}.ts" for number in range(last - 2, last + 1)]
        return request.send_file("\n".join([*lines, ""]).encode())

    return answer


@pytest.mark.parametrize("path", ["master.m3u8", "live"])
def test_an_hls_camera_gives_only_new_segments_and_none_once_it_has_died(clips, path):
    segments = iter(())
    with WebServer(live_playlist(clips, lambda: next(segments, 6))) as server:
        [camera] = find_inputs([f"{server.url}/{path}"], Login()).cameras
        segments = iter([2, 2, 2, 3, 4, 5, 6])
        frames, cause = received(camera.url)
        assert len(frames) == 4 * SEGMENT and "has stopped" in cause
        assert frames[-1].time == pytest.approx((len(frames) - 1) / 30 * 1e6, abs=2)
        assert received(camera.url) == ([], cause)


def test_a_recording_is_not_played_as_a_camera(clips):
    with WebServer(from_folder(clips)) as server:
        assert "playlist is closed" in received(f"{server.url}/p.m3u8")[1]
        with pytest.raises(Refused, match="a recording, not a camera"):
            Connection(Camera("cam", f"{server.url}/a.mkv"), Options())


def in_real_time(path, stall_at=None):
    with av.open(path) as container:
        starts = [packet.pos for packet in container.demux() if packet.size][1:]
    data = path.read_bytes()

    def answer(request):
        request.begin()
        for number, (start, end) in enumerate(zip([0, *starts], [*starts, None], strict=True)):
            request.wfile.write(data[start:end])
            time.sleep(3 if number == stall_at else 1 / 30)

    return answer


def test_a_slow_recording_that_looks_live_is_played_only_once(tmp_path):
    with WebServer(in_real_time(encode(tmp_path / "a.ts", small_frames(60), **GOP))) as server:
        assert len(received(server.url)[0]) == 60
        frames, cause = received(server.url)
    assert not frames and "the same video again" in cause


def test_a_stream_that_comes_as_fast_as_it_plays_is_a_camera(clips):
    with WebServer(in_real_time(clips / "a.ts")) as server:
        assert find_inputs([f"{server.url}/a.ts"], Login()).cameras


def test_a_stall_adds_nothing_to_a_cameras_time(clips):
    with WebServer(in_real_time(clips / "a.ts", stall_at=30)) as server:
        frames, _ = received(f"{server.url}/a.ts", limit=50)
    assert [frame.time for frame in frames] == pytest.approx([n / 30e-6 for n in range(50)], abs=2)


@pytest.fixture(scope="module")
def certificates(program, tmp_path_factory):
    program("openssl")
    folder = tmp_path_factory.mktemp("certificates")
    names = {"ours": "IP:127.0.0.1", "other": "IP:127.0.0.1", "misnamed": "DNS:camera.invalid"}
    return {key: certificate(folder / f"{key}.pem", name) for key, name in names.items()}


def test_https_needs_a_certificate_that_the_system_or_the_user_trusts(
    clips, certificates, monkeypatch
):
    ours, other = str(certificates["ours"]), str(certificates["other"])
    with WebServer(from_folder(clips), certificates["ours"]) as server:
        url = server.url.replace("//", "//me:hunter2@") + "/a.mp4"
        done = run("track", url)
        assert done.returncode == 1 and "self-signed" in done.stderr and "--ca-file" in done.stderr
        assert not server.requests and "hunter2" not in done.stderr
        assert len(rows(run("track", url, "--ca-file", ours).stdout)) == COUNT
        assert recorded(f"{server.url}/p.m3u8", ours) == pictures(clips / "a.ts")
        monkeypatch.setenv("SSL_CERT_FILE", ours)
        assert recorded(url) == recorded(url, other) == pictures(clips / "a.mp4")


def test_a_camera_on_https_is_verified_too(clips, certificates, monkeypatch):
    ours, misnamed = str(certificates["ours"]), str(certificates["misnamed"])
    with WebServer(in_real_time(clips / "a.ts"), certificates["misnamed"]) as server:
        assert "not valid for '127.0.0.1'" in received(server.url, 1, misnamed)[1]
        assert "self-signed" in received(server.url, 1)[1] and not server.requests
    with WebServer(in_real_time(clips / "a.ts"), certificates["ours"]) as server:
        assert received(f"{server.url}/1", 1, ours)[0]
        assert "holds no certificate" in received(server.url, 1, str(clips / "key"))[1]
        assert "No such file" in received(server.url, 1, str(clips / "gone.pem"))[1]
        monkeypatch.setenv("SSL_CERT_FILE", ours)
        assert received(f"{server.url}/2", 1)[0]


def test_a_playlists_segments_are_verified(clips, certificates):
    with WebServer(from_folder(clips), certificates["other"]) as stranger:
        text = (clips / "p.m3u8").read_text().replace("p3.ts", f"{stranger.url}/p3.ts").encode()

        def answer(request):
            request.send_file(text) if request.path == "/p.m3u8" else from_folder(clips)(request)

        with WebServer(answer, certificates["ours"]) as server:
            url = Url.parse(f"{server.url}/p.m3u8")._replace(ca_file=str(certificates["ours"]))
            assert "certificate is not trusted" in pictures(url)[1] and not stranger.requests
