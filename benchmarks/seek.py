"""One second near the end of an hour's file, and a resume there, against its first second.

Usage: python benchmarks/seek.py [VIDEO...] [--minutes 60] [--containers mp4 mkv ts] [--whole]

Each video is repeated to that length without encoding it again. Times are from command to exit,
with the file in the page cache, and each is the median of the rounds.
"""

import argparse
import signal
import tempfile
import time
from pathlib import Path
from statistics import median

from rig.clips import SAMPLE, loop
from rig.measure import cost, table
from rig.processes import EYESTREAM, Program, wait_for

ROUNDS = 5
# The resumed job covers the file's last quarter of an hour, which is quicker to set up than the
# whole file. But it seeks twice, since it must also find the frame at its start.
RESUMED_SECONDS = 900


def one_second(video, start):
    return cost(*EYESTREAM, "track", video, "--start", start, "--end", start + 1).wall


def resumed_seconds(video, start, whole):
    """Stop a job again and again, and time the same command until a second past its checkpoint."""
    output = video.with_suffix(".csv")
    partial = output.with_suffix(".csv.partial")
    command = (*EYESTREAM, "track", video, "--start", 0 if whole else start, "-o", output)

    def reached():
        with partial.open("rb") as file:
            file.seek(max(0, file.seek(0, 2) - 2000))
            lines = file.read().splitlines()[1:-1]
        return float(lines[-1].split(b",")[2]) if lines else 0

    for leftover in output.parent.glob(f"*{output.name}*"):
        leftover.unlink()
    checkpoint = start
    for round in range(ROUNDS + 1):
        began = time.perf_counter()
        with Program(*command) as track:
            wait_for(partial.exists)
            # A job first cuts off any rows that it wrote after its checkpoint.
            while (now := reached()) < checkpoint + 1:
                checkpoint = max(start, min(checkpoint, now))
                time.sleep(0.01)
            if round:
                yield time.perf_counter() - began
            time.sleep(1.5)  # Long enough for another checkpoint.
            track.signal(signal.SIGINT)
            track.wait()
        checkpoint = reached()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="*", type=Path, default=[SAMPLE])
    parser.add_argument("--minutes", type=int, default=60)
    parser.add_argument("--containers", nargs="+", default=["mp4", "mkv", "ts"])
    parser.add_argument("--whole", action="store_true", help="resume a job on the whole file")
    arguments = parser.parse_args()
    seconds = 60 * arguments.minutes

    def measure(folder):
        for source in arguments.videos:
            for container in arguments.containers:
                video = loop(source, folder / f"long.{container}", seconds)
                one_second(video, 0)  # Kernels may need compiling.
                # The places differ in how far they lie from a keyframe.
                places = (seconds - 30 - 1.7 * number for number in range(ROUNDS))
                rounds = [(one_second(video, 0), one_second(video, place)) for place in places]
                first, last = map(median, zip(*rounds, strict=True))
                resumed = median(resumed_seconds(video, seconds - RESUMED_SECONDS, arguments.whole))
                later = (f"{wall:.2f} ({wall / first:.1f}x)" for wall in (last, resumed))
                size = f"{video.stat().st_size / 1e6:,.0f}"
                yield f"`{source.stem}`", container, size, f"{first:.2f}", *later
                video.unlink()

    with tempfile.TemporaryDirectory() as folder:
        header = ("Clip", "Container", "MB", "First second", "Near the end", "Resumed there")
        table("Seconds from command to exit", header, measure(Path(folder)))


if __name__ == "__main__":
    main()
