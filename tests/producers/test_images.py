"""Still images as people save them give the pixels of a clean grey copy."""

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from eyestream.producers.decode.recording import Recording
from eyestream.producers.decode.stills import list_images, read_colour_image, read_image
from eyestream.shared.errors import InputError
from eyestream.shared.options import MAX_SIDE, Options

GREY = np.random.default_rng(0).integers(0, 256, (24, 40), np.uint8)
# EXIF orientations, and how a camera has stored the upright picture under each.
STORED = {
    1: GREY,
    2: GREY[:, ::-1],
    3: GREY[::-1, ::-1],
    4: GREY[::-1],
    5: GREY.T,
    6: np.rot90(GREY),
    7: GREY[::-1, ::-1].T,
    8: np.rot90(GREY, -1),
}


@pytest.mark.parametrize("suffix", [".png", ".tif", ".jpg"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_orientation_is_applied(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / f"photo{suffix}"
    quality = {"quality": 100} if suffix == ".jpg" else {}
    Image.fromarray(STORED[orientation].copy()).save(path, exif=exif, **quality)
    np.testing.assert_allclose(read_image(path), GREY, atol=2)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pgm"])
@pytest.mark.parametrize("white", [255, 1023, 4095, 65535])
def test_sixteen_bits_give_the_eight_bit_pixels(tmp_path, white, suffix):
    path = tmp_path / f"deep{suffix}"
    Image.fromarray(np.rint(GREY * (white / 255)).astype(np.uint16)).save(path)
    np.testing.assert_array_equal(read_image(path), GREY)


@pytest.mark.parametrize(
    ("mode", "name"),
    [("RGB", "é 顔.bmp"), ("RGBA", "a.png"), ("LA", "a.png"), ("P", "a.gif"), ("CMYK", "a.tif")],
)
def test_every_colour_mode_gives_the_same_grey(tmp_path, mode, name):
    Image.fromarray(GREY).convert(mode).save(tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name), GREY)


def test_what_is_transparent_does_not_show(tmp_path):
    alpha = np.where(np.arange(40) < 20, 255, 0) * np.ones_like(GREY)
    Image.fromarray(np.dstack([GREY, GREY, GREY, alpha]).astype(np.uint8)).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), np.where(alpha, GREY, 255))


def test_a_huge_image_is_refused_by_its_header(tmp_path):
    for side in (MAX_SIDE + 1, 100_000):
        (tmp_path / "huge.pgm").write_bytes(f"P5 {side} {side} 255 ".encode())
        with pytest.raises(InputError, match=f"huge.pgm.*limit of {MAX_SIDE}"):
            read_image(tmp_path / "huge.pgm")


def test_a_bad_file_is_named_with_its_cause(tmp_path):
    path = tmp_path / "bad.png"
    with pytest.raises(InputError, match=r"bad\.png: No such file"):
        read_image(path)
    Image.fromarray(GREY).save(path)
    for content, cause in ((path.read_bytes()[:300], "damaged"), (b"", "not an image")):
        path.write_bytes(content)
        with pytest.raises(InputError, match=f"bad.png: .*{cause}"):
            read_image(path)


def test_a_folder_lists_only_visible_images(tmp_path):
    for name in ("b.JPG", "a.png", "notes.txt", "._a.png", ".thumbs/c.png", "day.png/d.tif"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list_images(tmp_path) == [tmp_path / n for n in ("a.png", "b.JPG", "day.png/d.tif")]


def test_a_folders_images_come_in_natural_order(tmp_path):
    names = ["1.png", "2.png", "10.png", "take2/1.HEIC", "take10/1.png"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list_images(tmp_path) == [tmp_path / name for name in names]


@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_a_phones_heic_gives_its_main_picture_upright(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    heif = pillow_heif.from_pillow(Image.new("RGB", (128, 128)))
    heif.add_from_pillow(Image.fromarray(STORED[orientation].copy()).convert("RGB"))
    heif.save(tmp_path / "a.heic", quality=-1, primary_index=1, exif=exif.tobytes())
    np.testing.assert_allclose(read_image(tmp_path / "a.heic"), GREY, atol=2)
    (tmp_path / "a.heic").write_bytes((tmp_path / "a.heic").read_bytes()[:-300])
    with pytest.raises(InputError, match="damaged"):
        read_image(tmp_path / "a.heic")


@pytest.mark.parametrize("suffix", [".heic", ".avif", ".jpg", ".png", ".pgm", ".webp"])
def test_a_still_is_not_taken_for_a_video(tmp_path, suffix):
    Image.fromarray(GREY).save(tmp_path / f"a{suffix}")
    with pytest.raises(InputError, match="a still image, not a video"):
        Recording(tmp_path / f"a{suffix}", Options())


def test_colour_is_read_upright_too(tmp_path):
    colours, exif = np.dstack([GREY, GREY[::-1], 255 - GREY]), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(colours).copy()).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(read_colour_image(tmp_path / "a.png"), colours)
