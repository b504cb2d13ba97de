"""A producer's file of cameras."""

import pytest

from eyestream.shared.cameras import read_cameras
from eyestream.shared.errors import InputError


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[cameras.a]\nurl = rtsp://u:hunter2@h", "not valid TOML"),
        ('[camera.a]\nurl = "rtsp://h"', r"\[cameras.NAME\]"),
        ('[cameras.a]\nurl = "rtsp://h"\npassword = "hunter2"', "bad 'password'"),
        ("[cameras.a]", "has no url"),
    ],
)
def test_a_bad_camera_file_names_the_cause(tmp_path, text, cause):
    (tmp_path / "c.toml").write_text(text, "utf-8-sig")
    with pytest.raises(InputError, match=cause) as caught:
        read_cameras(tmp_path / "c.toml")
    assert "hunter2" not in str(caught.value)
