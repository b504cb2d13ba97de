"""A container's limits decide how many cores are used."""

import os

import pytest

from eyestream.shared.limits import cores

V2 = "0::/pod/app", "/", "cgroup2 cgroup2 rw"
V1 = "3:cpu,cpuacct:/docker/abc", "/docker/abc", "cgroup cgroup rw,cpu,cpuacct"


@pytest.mark.parametrize(
    ("kind", "files", "expected"),
    [
        (V2, {"pod/app/cpu.max": "max 100000", "pod/app/memory.max": "max"}, 64),
        (V2, {"pod/app/cpu.max": "250000 100000"}, 3),
        (V2, {"pod/app/cpu.max": "max 100000", "pod/cpu.max": "50000 100000"}, 1),
        (V2, {"pod/app/memory.max": str(1 << 30)}, 2),
        (V2, {"pod/app/memory.max": "1000000"}, 1),
        (V1, {"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "100000"}, 64),
        (V1, {"cpu.cfs_quota_us": "400000", "cpu.cfs_period_us": "100000"}, 4),
    ],
)
def test_cores_follow_the_quota(tmp_path, monkeypatch, kind, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    group, root, file_system = kind
    (tmp_path / "cgroup").write_text(group + "\n")
    (tmp_path / "mountinfo").write_text(f"30 25 0:26 {root} {tmp_path}/fs rw - {file_system}\n")
    for name, text in files.items():
        (tmp_path / "fs" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "fs" / name).write_text(text + "\n")
    assert cores(tmp_path) == expected
