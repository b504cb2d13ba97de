"""A camera's frames leave its backlog once and in order, whatever happens to them."""

import time

from hypothesis import given
from hypothesis import strategies as st

from eyestream.producers.cameras.backlog import MOST_WAITING, Backlog, Frame

STEPS = (
    "frame",
    "frame",
    "frame",
    "undecoded",
    "stale",
    "reconnect",
    "analyse",
    "withdraw",
    "outage",
)


@given(st.lists(st.sampled_from(STEPS), max_size=80))
def test_each_frame_leaves_once_and_gives_its_memory_back(steps):
    held, added, written, connection = set(), [], [], 0
    backlog = Backlog(held.remove)

    def one_round(step):
        dropped, turn = backlog.take()
        for some in (dropped, turn):
            assert len({frame.connection for frame in some}) <= 1
        assert all(frame.block in held for frame in turn)
        if step == "outage":
            return backlog.put_back(dropped + turn)
        written.extend(dropped)
        if step == "withdraw":
            return backlog.put_back(turn)
        written.extend(turn)
        return backlog.release(turn)

    for step in steps:
        connection += step == "reconnect"
        if step in ("analyse", "withdraw", "outage"):
            one_round(step)
            continue
        block = None if step == "undecoded" else object()
        held.update([block] if block else [])
        since = time.monotonic() + (-1 if step == "stale" else 1e6)
        added.append(Frame(str(connection), "", len(added), 0, 0.0, (1, 1), block, since))
        backlog.add(added[-1])
        assert len(held) <= MOST_WAITING
    while backlog:
        one_round("analyse")
    assert written == added and not held
