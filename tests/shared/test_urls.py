"""Passwords reach the camera and no message."""

from hypothesis import given
from hypothesis import strategies as st

from eyestream.shared.urls import Url, redact


@given(st.text("ab@/#?:&= ", min_size=1))
def test_any_password_reaches_the_camera_and_no_message(password):
    typed = f"rtsp://me:Q{password}Q@host:554/path?token=Q"
    assert Url.parse(Url.parse(typed).reveal()).password == f"Q{password}Q"
    assert redact(typed) == repr(Url.parse(typed)) == "rtsp://host:554/path"
    assert "Q" not in redact("rtsp://host/user=me&password=Q&channel=1")
