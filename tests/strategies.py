"""Faces and messages for property-based tests."""

from hypothesis import strategies as st

from eyestream.shared.messages import Job, Run
from eyestream.shared.options import Options
from eyestream.shared.packing import pack
from eyestream.tracks.schema import Box, Eye, Face, Sighting

places = st.floats(-100, 8000).map(lambda value: round(value, 1))
shares = st.none() | st.integers(0, 1000).map(lambda value: value / 1000)
eyes = st.builds(Eye, places, places, shares, st.sampled_from(["open", "closed", None]), shares)
faces = st.builds(
    Face,
    eyes,
    eyes,
    st.builds(Box, *[places] * 4),
    st.just("detected"),
    st.integers(0, 99),
    st.just(b""),
)
sightings = st.builds(Sighting, st.lists(faces, max_size=3), st.booleans())
plain = st.recursive(
    st.none() | st.integers(-5, 2**40) | st.text(max_size=3) | st.floats(), st.lists, max_leaves=20
)
JOB = Job("a", "a", "file", "a", "/a.mp4", "model", Options(max_faces=2, end=3.0, smooth=True))
RUN = Run(pack(JOB), first=0, times=(0,), size=(640, 360))


def face_at(x, left="open", right="open"):
    return Face(Eye(x + 100, 50, 1, left), Eye(x, 50, 1, right), Box(x, 0, 200, 200))
