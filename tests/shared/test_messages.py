"""Messages survive packing, and bad ones are refused."""

from contextlib import suppress
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import RUN, plain, sightings

from eyestream.shared.errors import InputError
from eyestream.shared.messages import End, Job, Result, Run, pack_outcome, unpack_result, unpack_run
from eyestream.shared.packing import pack, unpack


@given(st.lists(sightings, min_size=1, max_size=4), st.integers(0, 2**40))
def test_a_result_survives_packing(found, first):
    run = RUN._replace(first=first, times=tuple(range(len(found))))
    assert unpack_result(pack(run), pack_outcome(found)) == Result(run, found)


@given(st.binary(max_size=30), st.sampled_from(Run._fields), plain)
def test_a_bad_message_is_only_ever_an_input_error(junk, name, value):
    for read in (unpack_run, partial(unpack, Job), partial(unpack, End)):
        with pytest.raises(InputError):
            read(b"\xc1" + junk)
        for data in (junk, pack(RUN._replace(**{name: value}))):
            with suppress(InputError):
                assert isinstance(read(data), tuple)


def test_a_run_past_the_size_limit_is_refused():
    with pytest.raises(InputError, match="is over 67108864"):
        unpack_run(pack(RUN._replace(shape=(9000, 9000))))
