"""Messages survive packing, and bad ones are refused."""

from contextlib import suppress

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import RUN, plain, sightings

from eyestream.shared.errors import InputError
from eyestream.shared.messages import End, Job, Result, Run, pack_outcome


@given(st.lists(sightings, min_size=1, max_size=4), st.integers(0, 2**40))
def test_a_result_survives_packing(found, first):
    run = RUN._replace(first=first, times=tuple(range(len(found))))
    assert Result.unpack(run.pack(), pack_outcome(found)) == Result(run, found)


@given(st.binary(max_size=30), st.integers(0, 12), plain)
def test_a_bad_message_is_only_ever_an_input_error(junk, place, value):
    fields = msgpack.unpackb(RUN.pack())
    fields[place] = value
    for kind in (Run, Job, End):
        with pytest.raises(InputError):
            kind.unpack(b"\xc1" + junk)
        for data in (junk, msgpack.packb(fields)):
            with suppress(InputError):
                assert isinstance(kind.unpack(data), kind)


def test_a_run_past_the_size_limit_is_refused():
    with pytest.raises(InputError, match="is over 67108864"):
        Run.unpack(RUN._replace(shape=(9000, 9000)).pack())
