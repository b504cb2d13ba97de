"""Naming, reading and refusing model files."""

from pathlib import Path

import pytest

from eyestream.shared.errors import InputError
from eyestream.vision.model_file import METHODS, ModelFile, read_model

OWN = ModelFile(method="ipd", parts={"trained": "elsewhere"}).pack()


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", METHODS)
def test_each_method_has_a_bundled_model_of_its_name(name):
    assert ModelFile.unpack(read_model(name)).method == name


def test_no_model_is_the_default_one_whatever_the_folder_holds():
    default = read_model("default")
    Path("default").write_bytes(OWN)
    assert read_model() == default


def test_a_model_file_with_a_bundled_models_name_is_never_passed_over_in_silence():
    Path("ipd").write_bytes(OWN)
    assert read_model("./ipd") == read_model(Path("ipd")) == OWN
    with pytest.raises(InputError, match=r"both a bundled model and .* write \./ipd"):
        read_model("ipd")


def test_a_folder_or_a_track_of_that_name_does_not_hide_a_bundled_model():
    bundled = read_model("ipd"), read_model("bayes")
    Path("ipd").mkdir()
    Path("bayes").write_text("source,frame\n")
    assert (read_model("ipd"), read_model("bayes")) == bundled


@pytest.mark.parametrize("name", ["idp", "Bayes", "ipd.model", "./ipd"])
def test_a_mistyped_name_gets_the_list_of_names(name):
    with pytest.raises(InputError, match=f"^{name}: No such file.*: default, ipd, bayes$"):
        read_model(name)


@pytest.mark.parametrize("version", [1, 2])
def test_a_file_keeps_its_version(version):
    file = ModelFile(method="default", parts={"a": 1}, version=version)
    assert ModelFile.unpack(file.pack()) == file


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (ModelFile(method="ipd", parts={}, version=3).pack(), "version 3 'ipd' model; upgrade"),
        (ModelFile(method="new", parts={}).pack(), "version 1 'new' model; upgrade"),
        (OWN[:-3], "cut short"),
        (b"", "not an eyestream model"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_by_name(data, cause):
    Path("mine").write_bytes(data)
    with pytest.raises(InputError, match=f"^mine: .*{cause}"):
        read_model("mine")
