"""Passwords reach the camera and no message."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eyestream.shared.urls import Url, origin_of, redact


@given(st.text("ab@/#?:&= ", min_size=1))
def test_any_password_reaches_the_camera_and_no_message(password):
    typed = f"rtsp://me:Q{password}Q@host:554/path?token=Q"
    assert Url.parse(Url.parse(typed).reveal()).password == f"Q{password}Q"
    assert redact(typed) == repr(Url.parse(typed)) == "rtsp://host:554/path"
    assert "Q" not in redact("rtsp://host/user=me&password=Q&channel=1")


@pytest.mark.parametrize(
    ("typed", "user", "password", "rest"),
    [
        ("host/talk@2x.mp4", "", "", "host/talk@2x.mp4"),
        ("nas:8000/talk@2x.mp4", "", "", "nas:8000/talk@2x.mp4"),
        ("nas:8000/@me/live", "", "", "nas:8000/@me/live"),
        ("nas:8000/get?mail=a@b.org", "", "", "nas:8000/get?mail=a@b.org"),
        ("10.0.0.7:80/a@b/stream", "", "", "10.0.0.7:80/a@b/stream"),
        ("[::1]:80/a@b/stream", "", "", "[::1]:80/a@b/stream"),
        ("me:pw@example.org/a@b/stream", "me", "pw", "example.org/a@b/stream"),
        ("me:p@w@nas/talk@2x.mp4?v=1", "me", "p@w", "nas/talk@2x.mp4?v=1"),
        ("me@example.org:pw@10.0.0.7/stream", "me@example.org", "pw", "10.0.0.7/stream"),
        ("admin:12/34@10.0.0.7/stream", "admin", "12/34", "10.0.0.7/stream"),
        ("jo.doe:12#34@camera", "jo.doe", "12#34", "camera"),
        ("admin:p@ss/x@camera/live.264", "admin", "p@ss/x", "camera/live.264"),
        ("me:p@ss/1@10.0.0.7/a@b@2x.mp4", "me", "p@ss/1", "10.0.0.7/a@b@2x.mp4"),
        (":pw@redis:6379/0", "", "pw", "redis:6379/0"),
    ],
)
def test_an_at_sign_may_be_in_the_login_or_the_path(typed, user, password, rest):
    assert Url.parse(f"http://{typed}") == Url("http", user, password, rest)


def test_an_origin_follows_what_chooses_the_stream_and_not_the_login():
    def origin(query):
        return origin_of(f"rtsp://me:Q@host/cam{query}")

    assert origin("?channel=1&password=Q") == origin("?channel=1") == "rtsp://host/cam?channel-1"
    assert origin("?X-Amz-Signature=Q&X-Amz-Date=1") == origin("") == "rtsp://host/cam"
    assert origin("/user=me_password=Q_channel=2") == "rtsp://host/cam/?channel-2"
    different = [origin(query) for query in ("", "?token=Q1", "?token=Q2", "?Q", "?channel=Q")]
    assert len(set(different)) == len(different) and "Q" not in "".join(different)
