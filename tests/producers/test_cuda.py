"""`--decoder cuda` where no card is in view. benchmarks/decoder.py tries it on one."""

import os

from rig.clips import SAMPLE
from rig.processes import run


def test_without_a_card_it_fails_with_one_line_and_writes_nothing(tmp_path):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = run("track", SAMPLE, "--decoder", "cuda", "-o", tmp_path / "t.csv", env=hidden)
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and "NVIDIA driver" in line and "--decoder cpu" in line
    assert not list(tmp_path.iterdir())
