"""Turning, pasting and occluding, against painted fruit whose true outline is known."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from slp_yolo.data.augment import origins
from slp_yolo.data.batches import TrainBatches
from slp_yolo.data.dataset import Photo
from slp_yolo.data.outlines import ellipse_boxes, slants
from slp_yolo.data.store import PhotoStore
from slp_yolo.engine.recipe import with_recipe

STILL = dict.fromkeys(("hsv_h", "hsv_s", "hsv_v", "contrast", "erasing"), 0)
RIGID = STILL | dict.fromkeys(("mosaic", "scale", "translate", "flipud", "fliplr"), 0)


def bounds(mask):
    x, y, w, h = cv2.boundingRect(mask.astype(np.uint8))
    return np.array([x, y, x + w, y + h])


def iou(a, b):
    shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def photo_of(path, fruit):
    """Black, with a red (class 0) or green (class 1) ellipse for each (centre, axes, angle, class)."""
    pixels, boxes = np.zeros((160, 160, 3), np.uint8), []
    for centre, axes, angle, kind in fruit:
        mask = cv2.ellipse(np.zeros((160, 160), np.uint8), centre, axes, angle, 0, 360, 1, -1) > 0
        pixels[mask, 2 - kind] = 255
        boxes.append(bounds(mask) / 160)
    cv2.imwrite(str(path), pixels)
    return Photo(path, 160, 160, np.float32(boxes).reshape(-1, 4), np.array([f[3] for f in fruit], int))


@pytest.fixture(scope="module")
def long_fruit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    return PhotoStore([photo_of(folder / f"{a}.png", [((80, 80), (45, 15), a, 0)]) for a in range(0, 180, 15)], 160)


@pytest.fixture(scope="module")
def clusters(tmp_path_factory):
    """One photo without fruit, and some with two that touch and one apart."""
    folder = tmp_path_factory.mktemp("clusters")
    fruit = [((30, 30), (14, 6), 30, 0), ((42, 48), (12, 5), 100, 1), ((130, 120), (12, 6), 0, 0)]
    return PhotoStore([photo_of(folder / f"{n}.png", fruit[:n]) for n in range(4)], 160)


def batch(store, mixing=True, **given):
    args = SimpleNamespace(**with_recipe({"batch": len(store), **given}, {}, len(store)))
    return next(TrainBatches(store, args, 32, torch.device("cpu")).epoch(0, mixing))


@given(st.integers(0, 999))
def test_a_turned_fruit_keeps_a_tight_box(long_fruit, seed):
    def fits(**given):
        images, targets, _ = batch(long_fruit, seed=seed, **RIGID | given)
        boxes = targets.boxes.numpy()[: len(images)]
        return np.array([iou(bounds(image[0].numpy() > 0.7), box) for image, box in zip(images, boxes, strict=True)])

    assert fits(turn=1).min() > 0.8
    assert fits(turn=1).mean() > 0.9 > 0.75 > fits(degrees=180).mean()


@given(st.floats(-0.99, 0.99), st.integers(0, 3), st.floats(1, 99))
def test_a_quarter_turn_gives_the_box_back_at_any_slant(slant, quarters, width):
    matrix = np.linalg.matrix_power([[0, -1, 0], [1, 0, 0], [0, 0, 1]], quarters)
    half = np.array([width, 7.0])
    turned = half[::-1] if quarters % 2 else half
    found = ellipse_boxes(matrix[None], np.r_[-half, half][None], np.array([slant]))
    np.testing.assert_allclose(found[0], np.r_[-turned, turned], rtol=2e-3)


def test_a_box_with_nothing_to_see_or_no_size_is_upright():
    boxes = np.array([[0.1, 0.1, 0.6, 0.9], [0, 0, 1, 1], [1, 1, 1, 1]])
    assert slants(np.full((9, 9, 3), 90, np.uint8), boxes) == pytest.approx(0, abs=1e-9)


@given(st.integers(0, 999), st.sampled_from([0, 1]))
def test_every_pasted_fruit_is_whole_and_labelled(clusters, seed, mosaic):
    images, targets, _ = batch(clusters, seed=seed, **RIGID | {"paste": 12, "mosaic": mosaic})
    paint = (images[:, :2] - images[:, 2:] > 0.2).numpy()
    unlabelled = paint.copy()
    for image, box, kind in zip(*(values[targets.valid] for values in targets[:3]), strict=True):
        x1, y1, x2, y2 = box.round().int().tolist()
        unlabelled[image, kind, max(y1 - 1, 0) : y2 + 1, max(x1 - 1, 0) : x2 + 1] = False
        if min(x1, y1) > 0 and max(x2, y2) < 160:
            assert iou(bounds(paint[image, kind, y1:y2, x1:x2]), np.array([0, 0, x2 - x1, y2 - y1])) > 0.85
    assert not unlabelled[..., 12:-12, 12:-12].any()
    assert targets.valid.sum() > batch(clusters, seed=seed, **RIGID | {"mosaic": mosaic})[1].valid.sum()


@given(st.integers(0, 999))
def test_occluders_hide_a_part_of_a_fruit_with_background(tmp_path_factory, seed):
    path = tmp_path_factory.getbasetemp() / "corner.png"
    store = PhotoStore([photo_of(path, [((25, 25), (22, 10), 40, 0)])] * 8, 160, cache=False)
    (plain, before, _), (hidden, after, _) = (batch(store, seed=seed, **RIGID, occlude=share) for share in (0, 1))
    assert torch.equal(before.boxes, after.boxes)
    assert (hidden <= plain + 1e-4).all()
    left = hidden.sum((1, 2, 3)) / plain.sum((1, 2, 3))
    assert left.min() > 0.2
    assert 0.5 < left.mean() < 0.95


def test_the_closing_epochs_see_plain_photos(clusters):
    plain, closed = batch(clusters, False), batch(clusters, False, turn=1, paste=9, occlude=1)
    assert torch.equal(plain[0], closed[0])


def test_a_set_without_fruit_has_nothing_to_paste(clusters):
    assert not batch(PhotoStore(clusters.photos[:1], 160), paste=9, turn=1, occlude=1)[1].valid.any()


@given(st.integers(0, 999), st.sampled_from([{}, {"turn": 1}, {"views": 2}, {"perspective": 0.001}, {"paste": 5}]))
def test_a_cells_origin_has_the_cells_colour(tmp_path_factory, seed, given):
    photos = []
    for i in range(3):  # red and green say where a pixel is, and blue in which photo
        path = tmp_path_factory.getbasetemp() / f"ramp{i}.png"
        cv2.imwrite(str(path), np.dstack((np.full((96, 128), 40 * i), *np.mgrid[:96, :128])).astype(np.uint8))
        photos.append(Photo(path, 128, 96, np.float32([[0.2, 0.2, 0.4, 0.5]]), np.array([0])))
    images, _, plan = batch(PhotoStore(photos, 128, cache=False), seed=seed, **STILL, **given)
    seen = 255 * images.permute(0, 2, 3, 1).numpy()
    centres = (seen[:, 3::8, 3::8] + seen[:, 4::8, 4::8]) / 2

    def share_right():
        photo, position = origins(plan, 8)
        expected = np.where(photo[..., None] < 0, 114, np.concatenate((position - 0.5, 40 * photo[..., None]), 3))
        return (abs(centres - expected).max(3) < 1).mean()

    right = share_right()
    plan.tiles = [tile for tile in plan.tiles if tile.opacity is None]
    assert right > (share_right() if "paste" in given else 0.9)  # seams are blends
