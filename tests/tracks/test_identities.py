import msgpack
from hypothesis import given
from hypothesis import strategies as st

from eyestream.tracks.identities import PATIENCE, Identities, hamming_distance
from eyestream.tracks.schema import Box, Eye, Face, Sighting

NOBODY = Sighting([])


def looks(changed=0.0):
    """A signature with that share of its bits unlike those of `looks()`."""
    return ((1 << round(512 * changed)) - 1).to_bytes(64)


def face(x, y=100.0, size=40.0, signature=b"", right=()):
    eyes = Eye(x + size / 2, y), Eye(x - size / 2, y, *right)
    return Face(*eyes, Box(x - size, y - size, 2 * size, 2 * size), signature=signature)


def ids(*frames):
    """For each frame, the id at each x."""
    identities = Identities()
    sightings = (frame if isinstance(frame, Sighting) else Sighting(frame) for frame in frames)
    return [
        {round((f.left.x + f.right.x) / 2): f.id for f in identities.assign(sighting)}
        for sighting in sightings
    ]


def test_ids_follow_faces_whatever_their_order():
    assert ids([face(100), face(300)], [face(310), face(90)]) == [{100: 0, 300: 1}, {90: 0, 310: 1}]


def test_an_id_outlasts_a_short_absence_only():
    assert ids([face(100)], *[NOBODY] * (PATIENCE - 1), [face(130)])[-1] == {130: 0}
    assert ids([face(100)], *[NOBODY] * PATIENCE, [face(100)])[-1] == {100: 1}


def test_a_cut_ends_every_id():
    assert ids([face(100)], Sighting([face(100)], cut=True)) == [{100: 0}, {100: 1}]


def test_a_face_far_away_or_of_another_size_is_someone_else():
    assert ids([face(100)], [face(200)])[-1] == {200: 1}
    assert ids([face(100)], [face(100, size=100)])[-1] == {100: 1}


def test_someone_else_in_the_same_place_gets_a_new_id_and_the_first_can_return():
    first, other = [face(100, signature=looks())], [face(100, signature=looks(0.22))]
    assert ids(*[first] * 10, other, first)[-3:] == [{100: 0}, {100: 1}, {100: 0}]


def test_a_face_that_was_changing_fast_keeps_its_id_through_the_same_change():
    frames = [[face(100, signature=looks(changed))] for changed in (0, 0.1, 0.32)]
    assert ids(*frames)[-1] == {100: 0}


def test_after_a_gap_a_restless_face_has_no_more_leeway_than_a_calm_one():
    restless = [[face(100, signature=looks(changed))] for changed in (0, 0.1, 0)]
    assert ids(*restless, NOBODY, [face(100, signature=looks(0.18))])[-1] == {100: 1}


def test_a_face_is_known_again_by_its_looks_from_before_a_hand_came():
    clear = [face(100, signature=looks())]
    covered = [face(100, signature=looks(0.4), right=(0.1, "hidden"))]
    assert ids(*[clear] * 20, covered, *[NOBODY] * 9, covered, clear)[-2:] == [{100: 0}] * 2
    assert ids(*[clear] * 20, covered, *[NOBODY] * 9, clear)[-1] == {100: 0}


def test_someone_who_enters_where_another_left_gets_a_new_id():
    edge = [[face(10, signature=looks(changed), right=(0.0, "hidden"))] for changed in (0, 0.3)]
    assert ids(edge[0], NOBODY, edge[1])[-1] == {10: 1}


def test_looks_decide_between_two_who_cross():
    ann, bob = looks(), looks(0.3)
    before = [face(100, signature=ann), face(130, signature=bob)]
    after = [face(105, signature=bob), face(125, signature=ann)]
    assert ids(before, after)[-1] == {125: 0, 105: 1}


def test_a_passer_by_does_not_take_the_id_of_a_hidden_face():
    walk = [[face(x)] for x in (150, 125, 100)]
    assert ids([face(100), face(175)], *walk)[-1] == {100: 1}


def test_hamming_distance_is_the_share_of_different_bits():
    assert hamming_distance(b"\x0f\x00", b"\xff\x00") == 0.25
    assert hamming_distance(b"", b"\xff") == 0


faces = st.builds(
    face,
    st.floats(0, 300),
    size=st.floats(0, 60),
    signature=st.sampled_from([b"", looks(), looks(0.1), looks(0.4)]),
)
sightings = st.lists(st.builds(Sighting, st.lists(faces, max_size=4), st.booleans()), max_size=12)


@given(sightings)
def test_resuming_from_packed_state_changes_nothing(frames):
    steady, resumed = Identities(), Identities()
    for sighting in frames:
        resumed = Identities(msgpack.unpackb(msgpack.packb(resumed.state())), resumed.next_id)
        assert resumed.assign(sighting) == steady.assign(sighting)


@given(sightings)
def test_every_face_gets_one_id_and_new_ids_count_up(frames):
    identities, used = Identities(), set()
    for sighting in frames:
        found = identities.assign(sighting)
        assert [face.id for face in found] == sorted({face.id for face in found})
        assert sorted(face[:3] for face in found) == sorted(face[:3] for face in sighting.faces)
        used |= {face.id for face in found}
        assert used == set(range(len(used)))
