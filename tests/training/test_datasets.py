"""Datasets load as people have them, or are refused with the file and the cause."""

import pytest
from PIL import Image

from eyestream.shared.errors import InputError
from eyestream.training.datasets import Sample, load_dataset

HEADER = "image,left_x,left_y,right_x,right_y\n"
LEFT, RIGHT = (60.5, 31.0), (20.0, 30.25)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "day").mkdir()
    Image.new("L", (80, 60)).save(tmp_path / "day" / "é.pgm")
    return tmp_path


def load(folder, name, text):
    (folder / name).write_bytes(text.encode())
    return load_dataset(folder)


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "day/é.pgm,60.5,31,20,30.25",
        "\ufeff" + HEADER.replace("\n", "\r\n") + "day\\é.pgm,60.5,31,20,30.25\r\n,,,,\r\n",
        "sep=;\n" + HEADER.replace(",", ";") + "day/é.pgm;60,5;31;20;30,25\n",
        HEADER.replace(",", "\t") + "day/é.pgm\t6.05E+01\t31\t20\t30.25\n",
        "Study 4,,\n\n" + HEADER + '\n# day one\n"day/é.pgm", "60,5", 31 ,20,30.25,,\r',
        ",Right X,Right Y,Image,Left-X,Left-Y,note\n0,20,30.25,day/é.pgm,60.5,31,ok\n",
    ],
)
def test_labels_as_spreadsheets_save_them(folder, text):
    assert load(folder, "labels.csv", text) == [Sample(folder / "day/é.pgm", LEFT, RIGHT)]


def test_optional_columns(folder):
    header = HEADER.replace("\n", ",subject,left_aspect,right_aspect\n")
    [sample] = load(folder, "labels.csv", header + "day/é.pgm,60,31,20,30,007,0.3,\n")
    assert (sample.subject, sample.left_aspect, sample.right_aspect) == ("007", 0.3, None)
    assert sample.image().shape == (60, 80)


def test_bioid_eye_files(folder):
    samples = load(folder, "day/é.eye", "#LX\tLY\tRX\tRY\r\n60.5\t31\t20\t30.25\r\n")
    assert samples == [Sample(folder / "day/é.pgm", LEFT, RIGHT)]


def test_ibug_eyes_are_contour_means_counted_from_zero(folder):
    points = ["1 1"] * 36 + ["15.5 30", "25.5 31.5"] * 3 + ["56 31.5", "66 31.5"] * 3 + ["1 1"] * 20
    text = "version: 1\nn_points:  68\n{\n" + "\n".join(points) + "\n}\n"
    assert load(folder, "day/é.pts", text) == [Sample(folder / "day/é.pgm", LEFT, RIGHT)]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("labels.csv", HEADER + "gone.png,60,31,20,30", r"line 2: .*gone.png is missing"),
        ("labels.csv", HEADER + "day/é.pgm,20,30,60,31", "line 2: the eyes of é.pgm are swapped"),
        ("labels.csv", HEADER + "day/é.pgm,.7,.5,.3,.5", "line 2: .*positions in pixels"),
        ("labels.csv", HEADER + "day/é.pgm,60,NaN,20,30", "line 2, left_y: 'NaN' is not a number"),
        ("labels.csv", HEADER + "day/é.pgm,60,31,20", "line 2: right_y is empty"),
        ("labels.csv", HEADER + "day/é.pgm,60,5,31,20,30", "line 2: more values"),
        ("labels.csv", "left_x," + HEADER, "two columns named left_x"),
        ("labels.csv", "file,x,y\n", "labels.csv: no header line"),
        ("labels.csv", HEADER, "no labelled images"),
        ("day/é.eye", "20 30 60 31", "é.eye: the eyes of é.pgm are swapped"),
        ("day/é.eye", "60 31", "é.eye: expected the four numbers"),
        ("gone.eye", "60 31 20 30", "gone.eye: its image is missing"),
        ("day/é.pts", "{\n1 2\n}", "é.pts: expected iBUG's 68 points, found 1"),
    ],
)
def test_a_fault_is_named(folder, name, text, message):
    with pytest.raises(InputError, match=message):
        load(folder, name, text)


def test_another_encoding_is_refused_with_the_remedy(folder):
    (folder / "labels.csv").write_text(HEADER, encoding="utf-16")
    with pytest.raises(InputError, match=r"labels\.csv: not UTF-8.*CSV UTF-8"):
        load_dataset(folder)


def test_labels_of_a_larger_image_are_refused(folder):
    [sample] = load(folder, "labels.csv", HEADER + "day/é.pgm,121,62,40,60")
    with pytest.raises(InputError, match=r"é\.pgm: .*outside the 80x60 image"):
        sample.image()
