"""Images, text and folders as people save them."""

import numpy as np
import pytest
from PIL import Image

from etdrift.errors import UserError
from etdrift.worker.models import files
from etdrift.worker.models.loading import DataReader
from etdrift.worker.models.model import Preprocessor

GREY = np.arange(256, dtype=np.uint8).reshape(16, 16)
PROMPTS = ["Où est le café?", "  5 € – naïve\N{LINE SEPARATOR}too"]  # noqa: RUF001


def read(path, **kinds):
    """Each sample is what the hub model would be given."""
    return DataReader(print, None, Preprocessor(**kinds)).samples(path)


@pytest.mark.parametrize(
    ("name", "pixels", "options"),
    [
        ("a.png", GREY, {}),
        ("a.png", GREY.astype("u2") * 257, {}),
        ("a.png", GREY.astype("u2") << 8, {}),
        ("a.tif", GREY.astype("u2") * 257, {}),
        ("a.tif", (GREY.astype("u2") * 257).astype(">u2"), {}),
        ("a.tif", (255 - GREY).astype("u2") * 257, {"tiffinfo": {262: 0}}),
        ("a.pgm", GREY.astype("u2") * 257, {}),
        ("a.jp2", GREY.astype("u2") * 257, {}),
        ("a.tif", GREY.astype("i4"), {}),
        ("a.tif", GREY.astype("f4"), {}),
        ("a.tif", GREY.astype("f4") / 255, {}),
        ("a.pfm", GREY.astype("f4") / 255, {}),
    ],
)
def test_every_depth_of_grey_gives_the_same_picture(tmp_path, name, pixels, options):
    Image.fromarray(pixels).save(tmp_path / name, **options)
    (image,), _ = read(tmp_path, image=np.asarray)
    assert np.array_equal(image, np.dstack([GREY] * 3))


@pytest.mark.parametrize("pixels", [GREY.astype("i4") * 9, GREY.astype("f4") / 250, GREY.astype("f4") - 9])
def test_pixels_with_no_known_white_are_refused(tmp_path, pixels):
    Image.fromarray(pixels).save(tmp_path / "a.tif")
    with pytest.raises(UserError, match=r"a.tif has \w+32 pixels from .* which value is white"):
        read(tmp_path, image=np.asarray)


def test_no_image_is_left_out_for_its_suffix(tmp_path):
    names = ("a.JFIF", "b.jpe", "c", "d.jpg_large", "e.jpg")
    for name in (*names, "e.jpg.bak"):
        Image.fromarray(GREY).save(tmp_path / name, "JPEG")
    (tmp_path / "boxes.json").write_text("{}")
    assert read(tmp_path, image=np.asarray)[1] == names
    (tmp_path / "f.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(UserError, match=r"f.HEIC lies among the samples"):
        read(tmp_path, image=np.asarray)


@pytest.mark.parametrize("any_kind", [False, True])
def test_litter_is_no_sample(tmp_path, any_kind):
    litter = ["Thumbs.db", "cats/Desktop.ini", "__MACOSX/cats/a.txt", "@eaDir/a.txt", "$RECYCLE.BIN/a.txt"]
    for name in ("a.txt", "README.txt", "a.txt~", "~$a.txt", "a.txt:Zone.Identifier", "Icon\r", *litter):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("text")
    assert files.data_files(tmp_path, any_kind=any_kind, excluded=()) == [tmp_path / "a.txt"]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_lines_are_the_same_however_they_were_saved(tmp_path, encoding, newline):
    (tmp_path / "a.txt").write_text("\n\n".join(PROMPTS) + "\n", encoding, newline=newline)
    assert list(read(tmp_path / "a.txt", text=str)[0]) == PROMPTS


def test_a_code_page_is_named_with_its_line(tmp_path):
    (tmp_path / "a.txt").write_text("Plain\ncafé\n", "cp1252")
    with pytest.raises(UserError, match=r"a.txt, line 2: this is not UTF-8.*Windows-1252. Save it as UTF-8"):
        read(tmp_path / "a.txt", text=str)
