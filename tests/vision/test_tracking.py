"""When faces are detected and followed, with a model that reads dots painted on the frames."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eyestream.shared.errors import InputError
from eyestream.shared.options import FACE_LIMIT, Options
from eyestream.tracks.schema import Box, Eye, Face
from eyestream.vision.tracking import INTERVAL, RUN_INTERVAL, TrackerState, step, track_run

# A bright dot can be detected; a faint one, like a turned head, can only be followed.
BRIGHT, FAINT = 255, 254
OPTIONS = Options()


class Dots:
    """A face is one pixel, and its eye distance is 4 plus a tenth of its row."""

    drifts = True

    def __init__(self):
        self.detections = 0

    def _faces(self, lit, status):
        return [
            Face(Eye(x + 2 + y / 20, y), Eye(x - 2 - y / 20, y), Box(x, y, 1, 1), status)
            for y, x in np.argwhere(lit).tolist()[::-1]
        ]

    def detect(self, image, min_eye_distance, known=()):
        self.detections += 1
        faces = self._faces(image == BRIGHT, "detected")
        return [face for face in faces if face.interocular_distance >= min_eye_distance]

    def follow(self, image, faces):
        seen = self._faces(image >= FAINT, "tracked")
        return [
            next((f for f in seen if max(abs(np.subtract(f.box, face.box))) <= 2), None)
            for face in faces
        ]


def scene(count, seed=0, shape=(60, 200)):
    return np.random.default_rng(seed).integers(0, 200, (1, *shape), np.uint8).repeat(count, 0)


def steps(model, frames, options=OPTIONS):
    memory, sightings = None, []
    for frame in frames:
        sighting, memory = step(model, frame, memory, options)
        memory = TrackerState.unpack(memory.pack())
        sightings.append(sighting)
    return sightings


def columns(sightings):
    return [[face.box.x for face in sighting.faces] for sighting in sightings]


def test_a_moving_face_is_mostly_tracked():
    frames = scene(32)
    frames[np.arange(32), 20, 30 + np.arange(32)] = BRIGHT
    sightings = track_run(Dots(), frames, 0, OPTIONS)
    assert columns(sightings) == [[30 + index] for index in range(32)]
    statuses = [sighting.faces[0].status for sighting in sightings]
    assert statuses[0] == "detected"
    assert statuses.count("tracked") > 0.8 * 32


def test_without_reuse_every_frame_is_detected():
    frames, model = scene(6), Dots()
    frames[:, 20, 30] = BRIGHT
    frames[3, 20, 30] = FAINT
    sightings = track_run(model, frames, 0, Options(reuse=False))
    assert columns(sightings) == [[30], [30], [30], [], [30], [30]]
    assert model.detections == 6


@pytest.mark.parametrize("detectable", [0, RUN_INTERVAL, 32])
def test_one_detection_serves_the_whole_run(detectable):
    frames = scene(33)
    frames[:, 20, 100], frames[:, 20, 30] = BRIGHT, FAINT
    frames[detectable, 20, 30] = BRIGHT
    assert [sorted(row) for row in columns(track_run(Dots(), frames, 1, OPTIONS))] == [
        [30, 100]
    ] * 32


@given(st.integers(0, 31))
def test_a_newcomer_is_found_from_its_first_frame_in_a_run_and_soon_after_in_steps(arrival):
    frames = scene(32 + INTERVAL)
    frames[:, 20, 100] = frames[arrival:, 20, 30] = BRIGHT
    in_run = [30 in row for row in columns(track_run(Dots(), frames[:32], 0, OPTIONS))]
    assert in_run == [index >= arrival for index in range(32)]
    assert 30 in columns(steps(Dots(), frames))[arrival + INTERVAL - 1]


def test_a_lost_face_is_looked_for_often_and_then_seldom():
    frames, model, memory, looks = scene(60), Dots(), None, []
    frames[:3, 20, 30] = BRIGHT
    for index, frame in enumerate(frames):
        _, memory = step(model, frame, memory, OPTIONS)
        looks += [index] * (model.detections - len(looks))
    assert looks == [0, 3, 5, 9, 17, 29, 41, 53]


def test_a_face_that_jumps_is_detected_again_at_once():
    frames = scene(4)
    frames[:2, 20, 30] = frames[2:, 20, 90] = BRIGHT
    assert columns(steps(Dots(), frames)) == [[30], [30], [90], [90]]


@pytest.mark.parametrize("at", [1, 5])
def test_nothing_is_followed_across_a_cut_in_either_direction(at):
    frames = np.concatenate([scene(at), scene(9 - at, seed=1)])
    frames[:at, 20, 30], frames[at:, 20, 30] = BRIGHT, FAINT
    frames[:at, 20, 90], frames[at:, 20, 90] = FAINT, BRIGHT
    sightings = track_run(Dots(), frames, 1, OPTIONS)
    assert [index for index, sighting in enumerate(sightings, 1) if sighting.cut] == [at]
    assert columns(sightings) == [[30]] * (at - 1) + [[90]] * (9 - at)


def test_exposure_and_noise_are_no_cuts():
    rng = np.random.default_rng(0)
    lit = [(scene(1)[0] * gain + 10).astype(np.uint8) for gain in (1, 0.7, 1.1)]
    dark = rng.integers(14, 20, (3, 60, 200), np.uint8)
    assert not any(s.cut for frames in (lit, dark) for s in steps(Dots(), frames))


def test_a_change_of_shape_starts_afresh():
    small, large = scene(1)[0], scene(1, shape=(70, 200))[0]
    small[20, 30], large[20, 30] = BRIGHT, FAINT
    assert columns(steps(Dots(), [small, large])) == [[30], []]


def test_max_faces_keeps_the_largest_when_first_seen():
    frames = scene(30)
    frames[:, 10, 30] = frames[:, 20, 90] = frames[5:, 50, 150] = BRIGHT
    assert columns(steps(Dots(), frames, Options(max_faces=1))) == [[90]] * 30
    assert columns(track_run(Dots(), frames, 0, Options(max_faces=1))) == [[90]] * 30


def test_min_eye_distance_is_a_share_of_the_short_side():
    frames = scene(1)
    frames[:, 10, 30] = frames[:, 50, 90] = BRIGHT
    assert columns(steps(Dots(), frames, Options(min_eye_distance=0.1))) == [[90]]


def test_a_crowd_is_refused_unless_max_faces_picks_some():
    frames = scene(1)
    frames[:, 5:45:10, 5::10] = BRIGHT
    with pytest.raises(InputError, match=f"80 faces, and the limit is {FACE_LIMIT}"):
        track_run(Dots(), frames, 0, OPTIONS)
    assert len(track_run(Dots(), frames, 0, Options(max_faces=9))[0].faces) == 9


def test_two_tracks_that_meet_become_one():
    frames = scene(3)
    frames[0, 5, [30, 34]] = frames[1:, 5, 32] = BRIGHT
    assert columns(steps(Dots(), frames)) == [[34, 30], [32], [32]]
