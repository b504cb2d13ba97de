"""The CPU time of `Tracker.update` beside MediaPipe's video call, on decoded 360p frames.

Usage: python benchmarks/in_process.py DATA [--rounds N]
"""

import argparse
import time
from pathlib import Path
from statistics import median

import cv2
import numpy as np
from footage import decode, video_path
from peer import Peer

from eyestream import Tracker

CLIPS = ("webcam_smile", "pexels_expressions")
# Our calls are so short that each round plays the clip this often, forwards and backwards.
PLAYS = 4


def microseconds(call, frames):
    start = time.process_time()
    for frame in frames:
        call(frame)
    return (time.process_time() - start) / len(frames) * 1e6


def side_by_side(contenders, rounds):
    """The median over rounds of each (call, frames), taken in turn to meet the same load."""
    times = [[microseconds(*contender) for contender in contenders] for _ in range(rounds + 1)]
    return [median(column) for column in zip(*times[1:], strict=True)]


def ours(frames):
    return Tracker().update, [*frames, *frames[::-1]] * (PLAYS // 2)


def crowd(frames, count):
    """The clip's face `count` times in a frame of the same size, with room for eight."""
    tiled = np.full_like(frames, 128)
    for frame, canvas in zip(frames, tiled, strict=True):
        face = cv2.resize(frame[:, 160:480], (160, 180), interpolation=cv2.INTER_AREA)
        for tile in range(count):
            canvas[tile // 4 * 180 :, tile % 4 * 160 :][:180, :160] = face
    if len(Tracker().update(tiled[0])) != count:
        raise SystemExit(f"the crowd of {count} was not found, so its time would mean nothing")
    return tiled


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of videos and models")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    data, rounds = arguments.data, arguments.rounds

    print("| One face, µs a frame | MediaPipe | Tracker, grey | Tracker, RGB |\n|---|---|---|---|")
    for name in CLIPS:
        grey, rgb = (decode(video_path(data, name), kind) for kind in ("gray", "rgb24"))
        with Peer(data / "models" / "face_landmarker.task") as peer:
            theirs, *times = side_by_side([(peer.landmarks, rgb), ours(grey), ours(rgb)], rounds)
        cells = " | ".join(f"{own:.0f} ({theirs / own:.1f}x)" for own in times)
        print(f"| {name} | {theirs:.0f} | {cells} |")

    face = decode(video_path(data, CLIPS[0]))
    empty = decode(video_path(data, "neg_bottles"))[::4].copy()
    contenders = [ours(frames) for frames in (empty, face, crowd(face, 1), crowd(face, 8))]
    none, one, alone, eight = side_by_side(contenders, rounds)
    print(f"\nNo face (neg_bottles): {none:.0f} µs a frame, against {one:.0f} with one")
    print(f"Each further face: {(eight - alone) / 7:.0f} µs ({alone:.0f} for 1, {eight:.0f} for 8)")


if __name__ == "__main__":
    main()
