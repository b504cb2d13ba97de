"""Messages survive packing, and bad ones are refused."""

from contextlib import suppress
from functools import partial

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import JOB, RUN, plain, sightings

from eyestream.shared.errors import InputError
from eyestream.shared.messages import (
    Capture,
    End,
    Job,
    Result,
    pack_result,
    unpack_capture,
    unpack_result,
    unpack_run,
)
from eyestream.shared.packing import VERSION, pack, unpack

CAPTURE = Capture(pack(JOB), "a", first=3, times=(5,), wall_times=(1e9,))
READERS = {
    RUN: unpack_run,
    CAPTURE: unpack_capture,
    JOB: partial(unpack, Job),
    End(): partial(unpack, End),
}


@pytest.mark.parametrize("message", READERS, ids=lambda message: type(message).__name__)
def test_a_message_is_read_by_name_whatever_else_it_holds(message):
    fields = dict(reversed(message._asdict().items())) | {"from_a_later_release": 1}
    assert READERS[message](pack(message)) == READERS[message](pack(fields)) == message


@given(st.lists(sightings, min_size=1, max_size=4))
def test_a_result_survives_packing(found):
    assert unpack_result(pack_result(found), len(found)) == Result(found)


def test_an_option_that_this_release_lacks_is_never_ignored():
    _, fields = msgpack.unpackb(pack(JOB))
    assert fields["options"] == {"max_faces": 2, "end": 3.0, "smooth": True}
    fields["options"]["x_ray"] = True
    with pytest.raises(InputError, match="x_ray"):
        unpack(Job, msgpack.packb([VERSION, fields]))


@given(st.sampled_from(list(READERS)), st.binary(max_size=30), st.integers(0, 20), plain)
def test_a_bad_message_is_only_ever_an_input_error(message, junk, place, value):
    name = message._fields[place % len(message)]
    for read in READERS.values():
        with pytest.raises(InputError):
            read(b"\xc1" + junk)
        for data in (junk, pack(message._replace(**{name: value}))):
            with suppress(InputError):
                assert isinstance(read(data), tuple)
