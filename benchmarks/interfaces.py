"""Every command and call, on small and large inputs.

Usage: python benchmarks/interfaces.py DATA [commands] [scenes] [growth]
"""

import shutil
import sys
import tempfile
from pathlib import Path

import av
import cv2
import numpy as np
from end_to_end import COLUMNS, side_by_side
from rig.clips import encode, loop
from rig.measure import cost, table
from rig.processes import EYESTREAM

ITERATE = "import sys, eyestream; sum(1 for _ in eyestream.track(sys.argv[1]))"


def frames_of(video, count=60):
    with av.open(video) as container:
        decoded = zip(range(count), container.decode(video=0), strict=False)
        return [frame.to_ndarray(format="rgb24") for _, frame in decoded]


def commands(data, folder):
    source = data / "videos/pexels_expressions.mp4"
    short = encode(folder / "short.mp4", frames_of(source, 90), crf=23)
    long = loop(source, folder / "long.mp4", 600)
    (folder / "clips").mkdir()
    for number in range(200):
        shutil.copy(short, folder / "clips" / f"{number}.mp4")

    def timed(*arguments, program=EYESTREAM):
        spent = cost(*program, *arguments, cwd=folder)
        return f"{spent.wall:.2f} ({spent.cpu:.2f})"

    def rows():
        for name, line in {
            "`track` to CSV": "track {0}.mp4 -o {0}.csv",
            "`track` to JSON Lines": "track {0}.mp4 -o {0}.jsonl",
            "`track` to Parquet": "track {0}.mp4 -o {0}.parquet",
            "`track --smooth --blinks`": "track {0}.mp4 -o s{0}.csv --smooth --blinks b{0}.csv",
            "`render`": "render {0}.mp4 {0}.csv -o r{0}.mp4",
            "`plot`": "plot {0}.csv -o {0}.png",
        }.items():
            yield name, *(timed(*line.format(clip.stem).split()) for clip in (short, long))
        python = (sys.executable, "-c", ITERATE)
        yield "`eyestream.track()`", *(timed(clip, program=python) for clip in (short, long))
        yield (
            "`track`, 1 and 200 short clips",
            *(timed("track", i, "-o", "o/") for i in (short, "clips")),
        )
        stills = (data / "bioid/BioID_0000.png", data / "bioid")
        yield "`locate`, 1 and 1,521 images", *(timed("locate", path) for path in stills)
        yield (
            "`evaluate`, 85 and 1,521",
            *(timed("evaluate", data / d) for d in ("pexels", "bioid")),
        )
        yield "`--help`", timed("--help"), ""

    table("Wall (and CPU) seconds", ("", "3 seconds", "10 minutes"), rows())


def scenes(data, folder):
    face, empty = (
        frames_of(data / f"videos/{name}.mp4") for name in ("webcam_smile", "neg_bottles")
    )
    eight = [np.vstack([np.hstack([frame[:, 160:480]] * 4)] * 2) for frame in face]

    def rows():
        for name, frames, height, faces in (
            *(("no face", empty, 360, 1), ("one face", face, 360, 1), ("eight", eight, 720, 8)),
            *(("one face", face, height, 1) for height in (720, 1080, 2160)),
            ("no face", empty, 1080, 1),
        ):
            sized = (cv2.resize(frame, (height * 16 // 9, height)) for frame in frames)
            clip = encode(folder / "scene.mp4", sized, crf=23)
            video = loop(clip, folder / "looped.mp4", 120 if height < 1080 else 30)
            peer = (clip, data / "models/face_landmarker.task", str(faces))
            yield f"{height}p, {name}", *side_by_side(video, peer).cells()

    table("CPU ms per frame", ("Scene", *COLUMNS), rows())


def growth(data, folder):
    frames = (cv2.resize(f, (1920, 1080)) for f in frames_of(data / "videos/webcam_smile.mp4"))
    clip = encode(folder / "hd.mp4", frames, crf=28)

    def rows():
        for minutes in (6, 60):
            video = loop(clip, folder / "hours.mp4", 60 * minutes)
            command = ("track", video, "-o", folder / f"{minutes}.csv", "--workers", 2)
            spent = cost(*EYESTREAM, *command, watch_memory=True)
            yield minutes, f"{spent.wall:.1f}", f"{spent.cpu:.1f}", f"{spent.memory:.0f}"

    table("1080p with two workers", ("Minutes", "Wall s", "CPU s", "Peak MB"), rows())


if __name__ == "__main__":
    for part in (commands, scenes, growth):
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(sys.argv[1]).resolve(), Path(scratch))
