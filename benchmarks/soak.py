"""Cameras and files through the service, with faults drawn at random and several at once.

Afterwards every file's track must have the bytes of `track`. Each camera must have one row for each
frame, among them every row that was ever seen in its file, at a time that agrees with the clock.
It needs root, for a small disk that can be filled.
Usage: python benchmarks/soak.py [--minutes 20] [--seed 1] [--cluster]
"""

import argparse
import os
import random
import shutil
import signal
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count, pairwise
from pathlib import Path
from statistics import median
from threading import Event, Lock

from rig.clips import SAMPLE, loop, sample_frames
from rig.cluster import RedisCluster
from rig.measure import table
from rig.processes import RedisServer, Service, rows, run, wait_for
from rig.rtsp import RtspServer, camera_clip

CAMERAS = ("door", "yard", "gate")
# Faults under way at once, and the mean seconds between one's end and the next.
AT_ONCE, MEAN_PAUSE = 3, 7
# A row's `time` may be this many seconds from its `wall_time`, but for frames held up by a stall.
MISDATED = 1.0


class Soak:
    def __init__(self, stack, folder, on_cluster):
        self.folder, self.done, self.struck = folder, Event(), Counter()
        self.cluster = stack.enter_context(RedisCluster()) if on_cluster else None
        self.server = None if on_cluster else stack.enter_context(RedisServer())
        self.rtsp = stack.enter_context(RtspServer(folder))
        for name in ("out", "media", "moved", "elsewhere"):
            (folder / name).mkdir()
        subprocess.run(
            ["mount", "-t", "tmpfs", "-o", "size=400m", "none", folder / "out"], check=True
        )
        stack.callback(subprocess.run, ["umount", "--lazy", folder / "out"], check=True)
        self.service = service = stack.enter_context(
            Service((self.cluster or self.server).url, folder / "out")
        )
        serving = ("produce", "--media", folder / "media", "--camera-list", folder / "list")
        self.roles = {
            "worker": [
                service.start("work"),
                service.start("work", "--sockets", folder / "elsewhere"),
            ],
            "collector": [service.collect("--events", "--rotate-time", 90) for _ in range(2)],
            "producer": [service.start(*serving), service.start(*serving)],
        }
        url = self.rtsp.play(
            camera_clip(folder / "c.mp4", [frame[::2, ::2] for frame in sample_frames()])
        )
        for name in CAMERAS:
            service.run("source", "add", name, url)
        wait_for(lambda: all(rows(service.folder / f"{name}.csv") for name in CAMERAS))
        self.video = loop(SAMPLE, folder / "v.mp4", 60)
        self.expected = run("track", self.video).stdout
        self.busy = defaultdict(Lock)  # What a fault is being done to.
        self.seen, self.files, self.numbers = set(), Counter(), count()

    def supervise(self):
        """Start again what has ended, as a process manager would, and note the cameras' rows."""
        for program in (program for programs in self.roles.values() for program in programs):
            if self.busy[program].acquire(blocking=False):
                if not program.running:
                    program.restart()
                self.busy[program].release()
        for name in CAMERAS:
            with suppress(FileNotFoundError):
                lines = (self.service.folder / f"{name}.csv").read_bytes().split(b"\n")[1:-1]
                self.seen.update(lines[-400:])

    def feed_files(self, how):
        """One file after another. The command is run again when it fails, as a user would."""
        while not self.done.wait(3):
            name = f"{how}-{next(self.numbers)}"
            os.link(self.video, video := self.folder / f"media/{name}.mp4")
            command = ("submit", video, "--wait") if how == "submitted" else ("produce", video)
            while (job := self.service.start(*command)).wait(900):
                if "cannot reach Redis" not in job.log and "refused a command" not in job.log:
                    self.files[
                        f"failed, and run again: {job.log.splitlines()[-1].split(': ')[-1]}"
                    ] += 1
                time.sleep(2)
            same = (self.service.folder / f"{name}.csv").read_text() == self.expected.replace(
                "\nv,", f"\n{name},"
            )
            self.files[f"{how}, {'the same bytes' if same else 'WRONG'}"] += 1

    def strike(self, seed):
        chance = random.Random(seed)
        faults = [
            self.kill,
            self.kill,
            self.freeze,
            self.freeze,
            self.stall,
            self.fill_disk,
            self.move,
            self.cut,
        ]
        faults += [self.lose_master, self.move_slot] if self.cluster else [self.lose_redis] * 2
        while not self.done.wait(chance.expovariate(1 / MEAN_PAUSE)):
            if name := chance.choice(faults)(random.Random(chance.random())):
                self.struck[name] += 1

    def kill(self, chance):
        with self.busy[program := chance.choice(self.roles[role := chance.choice([*self.roles])])]:
            program.kill(), self.done.wait(chance.uniform(0, 8))
        return f"a {role} killed"

    def freeze(self, chance):
        with self.busy[program := chance.choice(self.roles[role := chance.choice([*self.roles])])]:
            self.pause(program, chance.uniform(0.3, 12))
        return f"a {role} frozen"

    def lose_redis(self, chance):
        seconds = chance.choice((0.5, 2, 5, 10, 45))
        with self.busy["redis"]:
            if chance.random() < 0.5:
                self.pause(self.server, seconds)
                return "Redis frozen"
            self.server.kill(), self.done.wait(seconds), self.server.start()
        return "Redis killed"

    def lose_master(self, chance):
        with self.busy["redis"]:
            wait_for(self.cluster.is_whole)
            master = chance.choice(self.cluster.masters())
            others = [server for server in self.cluster.servers if server is not master]
            master.kill()
            wait_for(lambda: self.cluster.is_up(others))
            self.done.wait(chance.uniform(0, 5)), master.start()
        return "a master killed"

    def move_slot(self, chance):
        with self.busy["redis"]:
            wait_for(self.cluster.is_whole)
            source, target = chance.sample(self.cluster.masters(), 2)
            if slots := self.cluster.busy_slots(source):
                self.cluster.move_slot(chance.choice(slots), source, target)
        return "a slot moved"

    def stall(self, chance):
        with self.busy["camera"]:
            self.pause(self.rtsp, chance.choice((1, 3, 4, 12)))
        return "the cameras stalled"

    def fill_disk(self, chance):
        ballast = self.service.folder / "ballast"
        with self.busy["disk"]:
            with suppress(OSError), ballast.open("wb", buffering=0) as file:
                while True:
                    file.write(bytes(1 << 20))
            self.done.wait(chance.uniform(1, 10)), ballast.unlink()
        return "the disk full"

    def move(self, chance):
        track = self.service.folder / f"{chance.choice(CAMERAS)}.csv"
        with self.busy["disk"], suppress(FileNotFoundError):
            track.rename(track.with_name(f"{track.name}.{next(self.numbers)}"))
            return "a camera's file moved"
        return None

    def cut(self, chance):
        """As logrotate's copytruncate does, which loses what is written between its two steps."""
        tracks = [
            self.service.folder / f"{chance.choice(CAMERAS)}.csv",
            *self.service.folder.glob("*[0-9].csv.partial"),
        ]
        track, collectors = chance.choice(tracks), self.roles["collector"]
        with self.busy["disk"], self.busy[collectors[0]], self.busy[collectors[1]]:
            for collector in collectors:
                collector.signal(signal.SIGSTOP)
            try:
                time.sleep(0.05)
                shutil.copy(track, self.folder / f"moved/{track.name}.{next(self.numbers)}")
                os.truncate(track, 0 if track.suffix == ".csv" else track.stat().st_size // 2)
            except FileNotFoundError:
                return None
            finally:
                for collector in collectors:
                    collector.signal(signal.SIGCONT)
        return "a camera's file emptied" if track.suffix == ".csv" else "an unfinished track cut"

    def pause(self, program, seconds):
        program.signal(signal.SIGSTOP), self.done.wait(seconds), program.signal(signal.SIGCONT)

    def camera(self, name):
        places = (self.service.folder, self.folder / "moved")
        paths = [
            path
            for place in places
            for pattern in (f"{name}.2*Z.csv", f"{name}.csv", f"{name}.csv.[0-9]*")
            for path in place.glob(pattern)
        ]
        lines = [
            line
            for path in paths
            for line in path.read_bytes().splitlines()
            if line.startswith(name.encode())
        ]
        cells = sorted((line.split(b",") for line in lines), key=lambda row: int(row[1]))
        numbers = Counter(int(row[1]) for row in cells)
        lost = len({line for line in self.seen if line.startswith(name.encode())} - set(lines))
        lost += max(numbers) + 1 - len(numbers)
        lags = [float(row[3]) - float(row[2]) for row in cells]
        usual = median(lags[:100])
        # A stall makes frames late. None is early, and within ten seconds they are on time again.
        misdated = sum(
            min(lags[at : at + 300]) - usual > MISDATED or lags[at] < usual - MISDATED
            for at in range(len(lags) - 300)
        )
        misdated += sum(float(a[2]) >= float(b[2]) for a, b in pairwise(cells) if a[1] != b[1])
        dropped = sum(row[4] == b"dropped" for row in cells) / len(cells)
        return (
            name,
            len(cells),
            len(paths),
            f"{dropped:.0%}",
            lost,
            numbers.total() - len(numbers),
            misdated,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cluster", action="store_true")
    parser.add_argument("--keep", type=Path, help="copy the tracks and logs here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        soak = Soak(stack, Path(scratch), arguments.cluster)
        pool = stack.enter_context(ThreadPoolExecutor(AT_ONCE + 2))
        stack.callback(soak.done.set)
        tasks = [pool.submit(soak.strike, arguments.seed * AT_ONCE + n) for n in range(AT_ONCE)]
        tasks += [pool.submit(soak.feed_files, how) for how in ("submitted", "given")]
        end = time.monotonic() + 60 * arguments.minutes
        while not all(task.done() for task in tasks):
            soak.supervise(), time.sleep(0.5)
            if time.monotonic() > end or any(task.done() for task in tasks):
                soak.done.set()
        for _ in range(40):  # Everything must be running again, with nothing more done to it.
            soak.supervise(), time.sleep(0.5)
        running = [
            each["state"] == "running" and each["rate"] > 0
            for each in soak.service.sources().values()
        ]
        for program in (
            program for role in ("producer", "collector") for program in soak.roles[role]
        ):
            program.stop()
        if arguments.keep:
            shutil.copytree(
                scratch, arguments.keep, ignore=shutil.ignore_patterns("*.mp4", "*.sock")
            )
            for number, program in enumerate(soak.service.programs):
                (arguments.keep / f"{number}.log").write_text(
                    f"{program.process.args}\n{program.log}"
                )
        for task in tasks:
            task.result()
        cameras = [soak.camera(name) for name in CAMERAS]
        table("Faults", ("Fault", "Count"), sorted(soak.struck.items()))
        table("Files", ("Outcome", "Count"), sorted(soak.files.items()))
        table(
            "Cameras", ("Name", "Rows", "Files", "Dropped", "Lost", "Doubled", "Misdated"), cameras
        )
        assert running == [True] * len(CAMERAS) and "Traceback" not in soak.service.logs
        assert not any("WRONG" in outcome for outcome in soak.files) and not any(
            any(row[-3:]) for row in cameras
        )


if __name__ == "__main__":
    main()
