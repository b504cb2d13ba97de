"""`render` and `plot`."""

import av
import numpy as np
import pytest
from PIL import Image
from rig.clips import SAMPLE, encode, sample_frames
from rig.processes import rows, run

from eyestream.pictures.drawing import STATE_COLOURS


def decoded(path):
    with av.open(path) as container:
        context = container.streams.video[0].codec_context
        assert (context.name, context.pix_fmt) == ("h264", "yuv420p")
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode()]


def centre_of(rgb, colour):
    near = np.abs(rgb.astype(int) - colour).max(axis=2) < 70
    near[:, :180] = near[:, 440:] = False  # The flag and the shuttle have bright colours too.
    return np.argwhere(near).mean(axis=0)[::-1] + 0.5


def test_render_marks_the_eyes_of_a_turned_clip_upright(tmp_path):
    stored = [np.rot90(frame, -1) for frame in sample_frames()[:50]]
    encode(tmp_path / "v.mov", stored, prepare=lambda stream: stream.set_display_rotation(90))
    run("track", "v.mov", SAMPLE, "--start", 1, "-o", "t.csv", cwd=tmp_path)
    assert run("render", "v.mov", "t.csv", "-o", "out.mp4", cwd=tmp_path).returncode == 0
    frames, table = decoded(tmp_path / "out.mp4"), rows(tmp_path / "t.csv")
    assert [time for time, _ in frames] == pytest.approx(np.arange(20) / 30, abs=1e-4)
    row = table[2]
    between = [(float(row[f"left_{a}"]) + float(row[f"right_{a}"])) / 2 for a in "xy"]
    assert centre_of(frames[2][1], STATE_COLOURS["open"]) == pytest.approx(between, abs=6)
    data = (tmp_path / "out.mp4").read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")


def test_render_refuses_the_track_of_another_video(tmp_path, sample_csv):
    (tmp_path / "t.csv").write_text(sample_csv)
    encode(tmp_path / "short.mp4", sample_frames()[:5])
    done = run("render", "short.mp4", "t.csv", "-o", "out.mp4", cwd=tmp_path)
    assert done.returncode == 1 and "no frame 5" in done.stderr
    assert not list(tmp_path.glob("out*"))


def test_plot_marks_blinks_and_gaps(tmp_path, sample_csv):
    lines = sample_csv.replace("sample,", "$\\oops{$,").splitlines()
    for frame in range(60, 70):
        lines[1 + frame] = ",".join(lines[1 + frame].split(",")[:4]) + ",no_face" + "," * 15
    (tmp_path / "t.csv").write_text("\n".join(lines))
    assert run("plot", "t.csv", "-o", "p.png", cwd=tmp_path).returncode == 0
    across = np.array(Image.open(tmp_path / "p.png").convert("RGB"))[40:500]

    def bands(colour):
        marked = (across == colour).all(axis=2).mean(axis=0) > 0.4
        return np.flatnonzero(np.diff(marked.astype(int)) == 1)

    (first, second), (gap,) = bands((0xFB, 0xE7, 0xA1)), bands((0xD0, 0xD0, 0xD0))
    assert (gap - first) / (second - first) == pytest.approx((60 - 39) / 50, abs=0.04)
    again = run("plot", "t.csv", "-o", "p.png", cwd=tmp_path)
    assert again.returncode == 2 and "--overwrite" in again.stderr
