import io
import os
import random
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

from tests.samples import PHOTOS
from vlkit import ImageError
from vlkit.vision.files import find_images
from vlkit.vision.images import Unavailable, content_hash, open_image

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


def found_among(names, folder, **options):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return [path.relative_to(folder).as_posix() for path in find_images([folder], **options)]


def test_thumbnails_and_deleted_files_of_a_system_are_passed_over(tmp_path):
    names = [
        "@eaDir/a.jpg/THUMB.jpg",
        "x/#recycle/b.jpg",
        "$Recycle.Bin/S-1/c.jpg",
        "recycle/a.jpg",
    ]
    assert found_among(names, tmp_path) == ["recycle/a.jpg"]
    assert len(list(find_images(tmp_path.iterdir()))) == 1  # as a shell expands *
    assert len(list(find_images([tmp_path / "x" / "#recycle"]))) == 1


@pytest.mark.parametrize(
    "pattern, left",
    [
        ("old", ["a.jpg", "b.png"]),
        ("old/", ["a.jpg", "b.png"]),
        ("**/old/**", ["a.jpg", "b.png"]),
        ("x/old", ["a.jpg", "b.png", "old/c.jpg"]),
        ("*.jpg", ["b.png"]),
        ("", ["a.jpg", "b.png", "old/c.jpg", "x/old/d.jpg"]),
    ],
)
def test_exclude_takes_names_and_paths(pattern, left, tmp_path):
    names = ["a.jpg", "b.png", "old/c.jpg", "x/old/d.jpg"]
    assert found_among(names, tmp_path, exclude=[pattern]) == left


def test_what_is_passed_over_is_counted_by_suffix(tmp_path, caplog):
    photos = ["a.HIF", "b.jxl", "c.NEF", "d.JPG"]
    rest = ["d.CR3", "e.mov", "f.MOV", "g.psd", "d.txt", "Thumbs.db"]
    assert found_among(photos + rest, tmp_path) == photos
    assert caplog.messages == [
        "Passed over 3 file(s) that vlkit does not read as images: 2 .mov, 1 .psd",
        "Passed over 1 file(s) in RAW, each beside a photo of the same name: 1 .cr3",
    ]


NOISE = random.Random(0).randbytes(20_000)
TRAILERS = {
    "nothing": b"",
    "video": b"\0\0\0\x18ftypmp42" + NOISE,
    "still video": b"\0\0\0\x18ftypmp42" + b"\x01" * 20_000,
    "named video": b"\0\0\xe1\x08\x17\0\0\0Motion_Panorama_MP4_000\0\0\0\x18ftypmp42" + NOISE,
    "markers": b"\xff\xc0\x00\x11" + NOISE,
    "zeros": bytes(20_000),
}


@pytest.mark.parametrize("trailer", TRAILERS)
@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}], ids=str
)
def test_jpeg_without_its_end_marker_is_read_only_if_whole(options, trailer):
    whole = saved(CAT, "JPEG", quality=90, **options)
    for content in (whole, whole[:-2]):
        assert distance(open_image(content + TRAILERS[trailer]), open_image(whole)) == 0
    for length in [*range(len(whole) // 2, len(whole) // 2 + 40), len(whole) * 9 // 10]:
        with pytest.raises(ImageError, match="truncated"):
            open_image(whole[:length] + TRAILERS[trailer])


def directory(tags, start):
    """A little-endian TIFF directory that begins at `start`, followed by its longer values."""
    entries, values = b"", b""
    for tag, (kind, numbers) in sorted(tags.items()):
        data = struct.pack(f"<{len(numbers)}{dict(enumerate('-BBHII'))[kind]}", *numbers)
        count = len(numbers) // (2 if kind == 5 else 1)
        if len(data) > 4:
            data, values = (
                struct.pack("<I", start + 6 + 12 * len(tags) + len(values)),
                values + data,
            )
        entries += struct.pack("<HHI4s", tag, kind, count, data)
    return struct.pack("<H", len(tags)) + entries + bytes(4) + values


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "other, cut",
    [({282: (2, b"72\0")}, 0), ({271: (5, [1, 2])}, 0), ({271: (2, b"a camera maker\0")}, 10)],
    ids=["text for a number", "a number for text", "cut short"],
)
def test_rotation_holds_when_other_exif_tags_are_wrong(format, other, cut):
    exif = b"Exif\0\0II*\0\x08\0\0\0" + directory({274: (3, [6]), **other}, 8)
    content = saved(CAT.transpose(Image.Transpose.ROTATE_90), format, exif=exif[: len(exif) - cut])
    assert distance(open_image(content), CAT) < 6


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("block", [b"not a TIFF header", b"II*\0\xff"])
def test_unreadable_exif_is_ignored(format, block):
    assert distance(open_image(saved(CAT, format, exif=b"Exif\0\0" + block, dpi=(72, 72))), CAT) < 6


def test_png_with_megabytes_of_text_is_read():
    text = PngImagePlugin.PngInfo()
    text.add_text("workflow", "x" * 3_000_000, zip=True)
    assert distance(open_image(saved(CAT, "PNG", pnginfo=text)), CAT) == 0


@pytest.mark.parametrize("white", [1.0, 1.05, 4, 255, 270, 4095, 65535])
def test_float_tiff_is_read_in_its_own_range(white):
    grey = ImageOps.autocontrast(ImageOps.grayscale(CAT), cutoff=1)
    values = np.asarray(grey, np.float32) * np.float32(white / 255)
    values[0, :3] = np.nan, np.inf, 1e9
    assert distance(open_image(saved(Image.fromarray(values), "TIFF")), grey) < 10


def png(pixels, **chunks):
    """16-bit RGB, which Pillow does not write."""
    parts = {
        "IHDR": struct.pack(">IIBBBBB", len(pixels), 1, 16, 2, 0, 0, 0),
        **chunks,
        "IDAT": zlib.compress(b"\0" + np.array(pixels, ">u2").tobytes()),
        "IEND": b"",
    }
    named = (name.encode() + data for name, data in parts.items())
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part))
        for part in named
    )


def test_colour_key_in_16_bit_rgb_hides_that_colour_alone():
    pixels = [(0x1020, 0, 0), (0x2020, 0, 0), (0x1021, 0, 0)]
    image = open_image(png(pixels, tRNS=struct.pack(">3H", *pixels[0])))
    assert np.asarray(image).tolist() == [[[255, 255, 255], [0x20, 0, 0], [0x10, 0, 0]]]


@pytest.mark.parametrize(
    "gamma, more, shown", [(100_000, {}, 136), (45_455, {}, 64), (100_000, {"sRGB": b"\0"}, 64)]
)
def test_png_gamma_is_applied(gamma, more, shown):
    content = png([(0x4040,) * 3], gAMA=struct.pack(">I", gamma), **more)
    assert open_image(content).getpixel((0, 0)) == (shown,) * 3


def dng():
    """A green thumbnail, and a sensor that saw red on its left and blue on its right."""
    sensor = np.zeros((240, 320), "<u2")
    sensor[::2, :160:2] = sensor[1::2, 161::2] = 4000
    thumbnail = Image.new("RGB", (160, 120), "green").tobytes()

    def page(kind, width, height, bits, colour, start, size):
        numbers = {254: kind, 256: width, 257: height, 273: start, 278: height, 279: size}
        shorts = {258: bits, 259: [1], 262: [colour], 277: [len(bits)]}
        return {t: (4, [n]) for t, n in numbers.items()} | {t: (3, n) for t, n in shorts.items()}

    first = page(1, 160, 120, [8] * 3, 2, 1000, len(thumbnail))
    first |= {274: (3, [6]), 330: (4, [500]), 50706: (1, [1, 4, 0, 0]), 50708: (2, b"A camera\0")}
    second = page(0, 320, 240, [16], 32803, 1000 + len(thumbnail), sensor.nbytes)
    second |= {33421: (3, [2, 2]), 33422: (1, [0, 1, 1, 2]), 50717: (4, [4095])}
    head = (b"II*\0\x08\0\0\0" + directory(first, 8)).ljust(500, b"\0") + directory(second, 500)
    return head.ljust(1000, b"\0") + thumbnail + sensor.tobytes()


def test_raw_is_developed_upright_and_its_thumbnail_never_stands_in(tmp_path, monkeypatch):
    for name in ("a.dng", "a.tif"):
        (tmp_path / name).write_bytes(dng())
    for source in (tmp_path / "a.dng", tmp_path / "a.tif", dng()):
        image = open_image(source)
        assert image.size == (240, 320)
        assert [np.argmax(image.getpixel((120, y))) for y in (60, 260)] == [0, 2]
    assert open_image(dng(), min_side=100).size == (120, 160)
    with pytest.raises(ImageError, match="RAW"):
        open_image(dng()[:100_000])
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 20_000)
    with pytest.raises(ImageError, match="limit of 40,000 pixels"):
        open_image(dng())


def test_tiff_that_opens_with_a_thumbnail_gives_the_full_page():
    photo = CAT.copy()
    photo.encoderinfo = {"tiffinfo": {254: 0}}
    pages = {"save_all": True, "append_images": [photo], "tiffinfo": {254: 1}}
    assert distance(open_image(saved(CAT.resize((12, 8)), "TIFF", **pages)), CAT) == 0


@pytest.mark.parametrize("kind, white", [("u1", 255), ("u2", 65535), ("f4", 1)])
def test_jpeg_xl_is_read(kind, white):
    values = (np.asarray(CAT) * (white / 255)).astype(kind)
    content = imagecodecs.jpegxl_encode(values, lossless=True, transfer="srgb")
    assert distance(open_image(content), CAT) == 0


@pytest.mark.parametrize("lossless", [True, False])
def test_jpeg_xl_gets_its_colour_profile(lossless):
    srgb, wide = map(imagecodecs.cms_profile, ("srgb", "adobergb"))
    values = imagecodecs.cms_transform(np.asarray(CAT), srgb, wide)
    light = np.float32((np.asarray(CAT) / 255) ** 2.2)
    for pixels, colours in [(values, {"iccprofile": wide}), (light, {"transfer": "linear"})]:
        content = imagecodecs.jpegxl_encode(
            pixels, **colours, **{"lossless": True} if lossless else {"distance": 0.5}
        )
        assert distance(open_image(content), CAT) < 3


def test_hdr_jpeg_xl_is_not_washed_out():
    light = ((np.asarray(CAT) / 255) ** 2.2 * 203 / 10_000) ** 0.1593  # white is 203 nits
    values = ((0.8359 + 18.8516 * light) / (1 + 18.6875 * light)) ** 78.84  # SMPTE ST 2084
    content = imagecodecs.jpegxl_encode(np.uint16(values * 65535), transfer="pq")
    assert np.asarray(open_image(content)).std() > 0.8 * np.asarray(CAT).std() > 255 * values.std()


def test_jpeg_xl_is_upright_whole_and_within_the_limit(monkeypatch):
    (exif := Image.Exif())[0x0112] = 6
    turned = saved(CAT.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif)
    content = bytes(imagecodecs.jpegxl_encode_jpeg(turned))
    assert distance(open_image(content), CAT) < 6
    with pytest.raises(ImageError, match="cut short"):
        open_image(content[: len(content) // 2])
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 4000)
    with pytest.raises(ImageError, match="limit of 8,000 pixels"):
        open_image(content)


@pytest.mark.parametrize("kind", ["f2", "f4", "f8"])
def test_colour_tiff_in_floats_is_read(kind):
    content = imagecodecs.tiff_encode((np.asarray(CAT) / 255).astype(kind), photometric="rgb")
    assert distance(open_image(bytes(content)), CAT) == 0
    with pytest.raises(ImageError, match="damaged"):
        open_image(bytes(content[:20_000]))


@pytest.mark.parametrize("use", [open_image, content_hash])
def test_an_image_that_could_not_be_fetched_gives_that_cause(use):
    with pytest.raises(ImageError, match="timed out"):
        use(Unavailable("timed out"))
