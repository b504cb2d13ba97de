"""Faces, rows and text follow from the schema."""

import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import faces

from eyestream.tracks.rows import COLUMNS, frame_of, rows_of
from eyestream.tracks.schema import Frame
from eyestream.tracks.tables import TextTable


@given(faces, st.floats(0.1, 9), st.floats(0.1, 9))
def test_scaling_a_face_can_be_undone(face, x, y):
    there = face.scaled(x, y)
    back = there.scaled(1 / x, 1 / y)
    assert (there.left.x, there.box.h) == pytest.approx((face.left.x * x, face.box.h * y))
    assert (*back.right[:2], *back.box) == pytest.approx((*face.right[:2], *face.box))
    assert back.left[2:] == face.left[2:]


@given(st.text(st.characters(exclude_categories=["Cs"]), min_size=1), st.lists(faces, max_size=2))
def test_a_frame_survives_as_rows_and_its_name_stays_text(name, found):
    frame = Frame(name, 3, 0.1, None, "detected" if found else "dropped", found)
    table = list(rows_of(frame))
    assert frame_of(table) == frame
    for row in table:
        assert tuple(json.loads(TextTable("jsonl").line(row)).values()) == row
        [cells] = csv.reader([TextTable("csv").line(row)])
        assert len(cells) == len(COLUMNS) and cells[0] in (name, "'" + name)
        assert cells[0][0] not in "=+-@\t\r"
