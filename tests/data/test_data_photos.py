import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
from data_helpers import ROWS, first, one_photo, picture, put, refusal
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from slp_yolo.data import facts
from slp_yolo.data.dataset import DataError
from slp_yolo.data.photos import fitted_size, read_photo, turn_boxes, turn_pixels

RGB = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_photos_come_out_upright(suffix, orientation):
    path = picture(f"a{suffix}", orientation=orientation)
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    np.testing.assert_array_equal(read_photo(path), expected)
    assert read_photo(path, 20).shape == (expected.shape[0] // 4, expected.shape[1] // 4, 3)


def test_every_pixel_format_becomes_the_same_rgb():
    Image.fromarray(np.dstack([RGB, RGB[..., 0]])).save("alpha.png")
    Image.fromarray(RGB).convert("CMYK").save("cmyk.tif")
    cv2.imwrite("deep.png", RGB[..., ::-1].astype(np.uint16) * 257)
    cv2.imwrite("deep.tif", RGB[..., ::-1].astype(np.uint16) * 257)
    Image.fromarray(RGB).save("really a png.jpg", "PNG")
    for name in ("alpha.png", "cmyk.tif", "deep.png", "deep.tif", "really a png.jpg"):
        np.testing.assert_array_equal(read_photo(Path(name)), RGB, name)
    cv2.imwrite("grey.png", RGB[..., 0])
    cv2.imwrite("deep grey.png", RGB[..., 0].astype(np.uint16) * 257)
    Image.fromarray(RGB[..., 0]).convert("P").save("palette.png", transparency=bytes(range(256)))
    for name in ("grey.png", "deep grey.png", "palette.png"):
        np.testing.assert_array_equal(read_photo(Path(name)), RGB[..., [0, 0, 0]], name)
    Image.new("RGB", (64, 64), (200, 30, 40)).convert("CMYK").save("cmyk.jpg", quality=95)
    np.testing.assert_allclose(read_photo(Path("cmyk.jpg"), 8), np.full((8, 8, 3), (200, 30, 40)), atol=2)


def test_heic():
    pytest.importorskip("pi_heif")
    pytest.importorskip("pillow_heif").from_pillow(Image.new("RGB", (64, 32), (200, 30, 40))).save("a.heic")
    np.testing.assert_allclose(read_photo(Path("a.heic"), 16), np.full((8, 16, 3), (200, 30, 40)), atol=4)


@pytest.mark.parametrize("long_side", [100, 333, 1000, 1500])
def test_resizing_matches_a_full_decode(long_side):
    path = picture("a.jpg", (1000, 751), orientation=6)
    full = cv2.imread(str(path))[..., ::-1]
    how = cv2.INTER_AREA if long_side < 1000 else cv2.INTER_LINEAR
    expected = cv2.resize(full, fitted_size(751, 1000, long_side), interpolation=how)
    assert np.abs(read_photo(path, long_side) - expected.astype(int)).mean() < 1.5


@given(st.integers(1, 20_000), st.integers(1, 20_000), st.integers(1, 4096))
def test_fitted_size_keeps_the_shape(width, height, long_side):
    size = fitted_size(width, height, long_side)
    assert max(size) == long_side
    assert all(
        0 <= new - old * long_side / max(width, height) < 1 for new, old in zip(size, (width, height), strict=True)
    )


@given(st.integers(1, 8), st.integers(0, 9), st.integers(0, 4), st.integers(1, 10), st.integers(1, 5))
def test_boxes_turn_with_the_pixels(orientation, x, y, width, height):
    mask = np.zeros((10, 20), np.uint8)
    mask[y : y + height, x : x + width] = 1
    turned = turn_pixels(mask, orientation)
    box = turn_boxes(np.array([[x, y, x + width, y + height]]) / [20, 10, 20, 10], orientation)[0]
    np.testing.assert_allclose(box * (turned.shape[::-1] * 2), Image.fromarray(turned).getbbox(), atol=1e-9)


def test_trailing_bytes_and_broken_exif_are_harmless():
    path = picture("a.jpg", orientation=1)
    clean = read_photo(path)
    content = path.read_bytes().replace(b"Exif\0\0MM", b"Exif\0\0??").replace(b"Exif\0\0II", b"Exif\0\0??") + b"phone"
    np.testing.assert_array_equal(read_photo(put(path, content)), clean)
    assert path.read_bytes() == content


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".bmp", ".tif"])
@pytest.mark.parametrize("share", [0, 0.01, 0.7])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_truncated_photo_is_refused(suffix, share):
    content = picture(f"a{suffix}", (200, 200)).read_bytes()
    with pytest.raises(DataError, match="truncated, damaged or unreadable"):
        read_photo(put(f"a{suffix}", content[: int(len(content) * share)]), 16)


def test_a_photo_over_the_limit_is_refused_from_its_header():
    content = picture("a.jpg").read_bytes().replace(struct.pack(">HH", 40, 80), struct.pack(">HH", 60_000, 60_000), 1)
    with pytest.raises(DataError, match="the limit is 175 megapixels"):
        read_photo(put("a.jpg", content))


def test_a_photo_is_decoded_again_only_when_it_changes(monkeypatch):
    data, decoded, decode = one_photo("a.txt", ROWS), [], facts.decode
    monkeypatch.setattr(facts, "decode", lambda path, size: decoded.append(path) or decode(path, size))
    assert (first(data).width, first(data).width, len(decoded)) == (80, 80, 1)
    picture("set/train/a.jpg", (60, 40))
    assert first(data).width == 60
    put("set/train/a.jpg", Path("set/train/a.jpg").read_bytes()[:-200])
    assert "truncated" in refusal(data)


def test_reading_works_without_a_usable_cache(monkeypatch):
    monkeypatch.setenv("SLP_YOLO_CACHE", str(put("a file", "").absolute()))
    assert first(one_photo("a.txt", ROWS)).width == 80
