import io
import os
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.samples import PHOTOS
from vlkit import ImageError
from vlkit.vision.files import find_images
from vlkit.vision.images import content_hash, open_image

CAT = Image.open(PHOTOS / "cat.jpg").resize((120, 80))


def saved(image, format, **options):
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def distance(first, second):
    assert first.size == second.size and first.mode == "RGB"
    return abs(np.asarray(first, float) - np.asarray(second.convert("RGB"), float)).mean()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP"])
def test_formats_are_read_by_content_not_name(format, tmp_path):
    (tmp_path / "a.JPG").write_bytes(
        saved(CAT, format, quality=95) if format != "TIFF" else saved(CAT, format)
    )
    assert distance(open_image(tmp_path / "a.JPG"), CAT) < 4


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_exif_rotation_gives_the_upright_photo(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    content = saved(CAT.transpose(Image.Transpose.ROTATE_90), format, exif=exif)
    assert distance(open_image(content), CAT) < 6
    assert distance(open_image(open_image(Image.open(io.BytesIO(content)))), CAT) < 6


@pytest.mark.parametrize(
    "image, options",
    [
        (Image.new("RGBA", (4, 4), (255, 0, 0, 0)), {}),
        (Image.new("LA", (4, 4), (9, 0)), {}),
        (Image.new("P", (4, 4), 0), {"transparency": 0}),
        (Image.new("RGB", (4, 4), (1, 2, 3)), {"transparency": (1, 2, 3)}),
        (Image.new("I;16", (4, 4), 300), {"transparency": 300}),
    ],
)
def test_hidden_colours_never_show(image, options):
    assert open_image(saved(image, "PNG", **options)).getcolors() == [(16, (255, 255, 255))]


def test_grey_16_bit_and_cmyk_look_as_a_viewer_shows_them():
    grey = ImageOps.grayscale(CAT)
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    assert distance(open_image(saved(deep, "PNG")), grey) == 0
    assert distance(open_image(saved(deep, "TIFF")), grey) == 0
    assert distance(open_image(saved(CAT.convert("CMYK"), "JPEG", quality=95)), CAT) < 4


def test_animation_gives_its_first_frame():
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    assert (
        distance(open_image(saved(first, "GIF", save_all=True, append_images=[second])), first) == 0
    )


def test_large_photo_is_decoded_small():
    assert open_image(saved(Image.new("RGB", (8000, 6400)), "JPEG"), min_side=448).size == (
        1000,
        800,
    )


def test_image_over_the_pixel_limit_is_refused_from_its_header():
    content = bytearray(saved(Image.new("L", (1, 1)), "PNG"))
    content[16:24] = struct.pack(">II", 30_000, 30_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(ImageError, match=r"limit of [\d,]+ pixels"):
        open_image(bytes(content))


@pytest.mark.parametrize(
    "content, cause",
    [
        (saved(CAT, "JPEG")[:1500], "truncated"),
        (saved(CAT, "PNG")[:5000], "truncated"),
        (b"", "empty"),
        (b"<html>404</html>", "not a JPEG"),
        (saved(CAT, "EPS"), "not a JPEG"),
    ],
    ids=["jpeg", "png", "empty", "page", "eps"],
)
def test_bad_file_names_its_cause(content, cause):
    with pytest.raises(ImageError, match=cause):
        open_image(content)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "a.jpg")
    with pytest.raises(ImageError, match="regular file"):
        content_hash(tmp_path / "a.jpg")


def test_folder_is_read_in_order_without_clutter_or_loops(tmp_path):
    for name in ["b.JPG", "a/z.png", ".DS_Store", "._b.jpg", "Thumbs.db", "b.txt", ".git/c.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert list(find_images([tmp_path])) == [tmp_path / "a" / "z.png", tmp_path / "b.JPG"]
