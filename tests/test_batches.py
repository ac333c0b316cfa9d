import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from ultralytics.data.augment import LetterBox
from ultralytics.utils.ops import scale_boxes, xywh2xyxy

from slp_yolo.data import store as store_module
from slp_yolo.data.batches import TrainBatches, ValBatches
from slp_yolo.data.colour import colour_maps
from slp_yolo.data.dataset import Photo
from slp_yolo.data.store import PhotoStore
from slp_yolo.engine.recipe import with_recipe

CPU = torch.device("cpu")
STILL = dict.fromkeys(("hsv_h", "hsv_s", "hsv_v", "contrast", "erasing"), 0)
RIGID = STILL | dict.fromkeys(("mosaic", "scale", "translate", "flipud", "fliplr"), 0)


def painted(folder, count=6):
    """Black photos of several shapes, each with one box filled with red (class 0) or green (class 1)."""
    photos = []
    for i in range(count):
        w, h = [(128, 96), (96, 128), (256, 128)][i % 3]
        box = np.array([0.25 + i % 2 / 8, 0.125, 0.75, 0.5])
        pixels = np.zeros((h, w, 3), np.uint8)
        x1, y1, x2, y2 = (box * [w, h, w, h]).astype(int)
        pixels[y1:y2, x1:x2, 2 - i % 2] = 255
        pixels[-1, -1, 0] = i
        cv2.imwrite(str(folder / f"{i}.png"), pixels)
        photos.append(Photo(folder / f"{i}.png", w, h, box[None].astype(np.float32), np.array([i % 2])))
    return photos


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return PhotoStore(painted(tmp_path_factory.mktemp("painted")), 128)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SLP_YOLO_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "pixels"


def batches(store, epoch=0, rank=0, ranks=1, **given):
    args = SimpleNamespace(**with_recipe({"batch": 4, **given}, {}, len(store)))
    made = TrainBatches(store, args, 32, CPU, rank, ranks).epoch(epoch)
    return [(images, targets, [store.photos[i] for i in plan.photos]) for images, targets, plan in made]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.integers(0, 999),
    st.fixed_dictionaries(
        {"mosaic": st.sampled_from([0, 0.5, 1]), "views": st.integers(1, 2), "multi_scale": st.sampled_from([0, 0.5])}
    ),
    st.sampled_from([{}, {"degrees": 180}, {"shear": 20}, {"perspective": 0.001}, {"mixup": 0.5}]),
)
def test_boxes_follow_their_pixels(store, seed, given, warp):
    for images, targets, _ in batches(store, seed=seed, **STILL, **given, **warp):
        covered = torch.zeros(len(images), 2, *images.shape[2:], dtype=torch.bool)
        paint = images[:, :2] - images[:, 2:] > 0.3
        for image, box, kind in zip(*(values[targets.valid] for values in targets[:3]), strict=True):
            x1, y1, x2, y2 = box.round().int().tolist()
            covered[image, kind, max(y1 - 1, 0) : y2 + 1, max(x1 - 1, 0) : x2 + 1] = True
            if not warp and min(x2 - x1, y2 - y1) > 2:
                assert paint[image, kind, y1 + 1 : y2 - 1, x1 + 1 : x2 - 1].all()
        lost = (paint & ~covered).sum((1, 2, 3))  # only slivers at the frame go unlabelled
        assert lost.max() < 0.06 * images[0, 0].numel()
        assert not (paint & ~covered)[:, :, 48:-48, 48:-48].any()
        first, *others = targets.classes.chunk(given["views"])
        assert all(torch.equal(first, other) for other in others)


def test_with_augmentation_off_a_picture_is_stocks_letterbox(store):
    for images, _, photos in batches(store, **RIGID):
        for image, photo in zip(images, photos, strict=True):
            expected = LetterBox(128)(image=cv2.imread(str(photo.path)))[..., ::-1]
            assert np.abs(image.permute(1, 2, 0).numpy() * 255 - expected).max() < 1.01


@pytest.mark.parametrize("name", [*RIGID, "bgr", "mixup", "degrees", "shear", "transpose"])
def test_each_augmentation_argument_has_an_effect(store, name):
    plain, changed = (batches(store, **RIGID | {"batch": 16, name: value})[0][0] for value in (0, 0.9))
    assert (plain - changed).abs().max() > 0.05


def test_colour_jitter_keeps_red_and_green_apart():
    args = SimpleNamespace(**with_recipe({"views": 2}, {}, 1))
    fruit = np.array([[0.7, 0.15, 0.1, 1], [0.3, 0.55, 0.15, 1]])
    red, green = (colour_maps(np.random.default_rng(0), 2000, args) @ fruit.T).transpose(2, 0, 1)
    assert (red.argmax(1) == 0).all()
    assert (green.argmax(1) == 1).all()


def test_an_epoch_shows_every_photo_once_across_ranks_and_depends_on_its_seed(store):
    seen = [p.path for rank in (0, 1) for *_, photos in batches(store, rank=rank, ranks=2, batch=6) for p in photos]
    assert sorted(seen) == [photo.path for photo in store.photos]
    assert torch.equal(batches(store)[1][0], batches(store)[1][0])
    assert not torch.equal(batches(store)[1][0], batches(store, seed=1)[1][0])
    assert not torch.equal(batches(store)[1][0], batches(store, epoch=1)[1][0])


def test_a_photo_with_500_boxes_loses_none(store):
    corners = np.stack(np.meshgrid(np.arange(25) / 25, np.arange(20) / 20), -1).reshape(-1, 2)
    crowded = Photo(store.photos[0].path, 128, 96, np.hstack((corners, corners + 0.01)), np.zeros(500, int))
    ((_, targets, _),) = batches(PhotoStore([crowded], 128), **RIGID | {"fliplr": 0.5, "views": 2})
    assert targets.image[targets.valid].bincount().tolist() == [500] * 8


@pytest.mark.parametrize(("shape", "stride"), [((128, 128), None), ((64, 128), None), ((128, 128), 32)])
def test_validation_boxes_map_back_to_the_photo(store, shape, stride):
    by_path = {str(photo.path): photo for photo in store.photos}
    for batch in ValBatches(store, 4, shape, stride):
        size = batch["img"].shape[2:]
        assert batch["img"].is_contiguous()
        for i, box in enumerate(xywh2xyxy(batch["bboxes"]) * torch.tensor(size[::-1] * 2)):
            photo = by_path.pop(batch["im_file"][i])
            x1, y1, x2, y2 = box.round().int().tolist()
            assert batch["img"][i, photo.classes[0], y1 + 1 : y2 - 1, x1 + 1 : x2 - 1].min() == 255
            back = scale_boxes(size, box[None], batch["ori_shape"][i], batch["ratio_pad"][i])
            np.testing.assert_allclose(back, photo.boxes * ([photo.width, photo.height] * 2), atol=0.01)
    assert not by_path


@pytest.mark.parametrize("mode", ["disk", False])
def test_every_cache_mode_gives_the_same_batches(store, mode):
    other = PhotoStore(store.photos, 128, mode)
    assert store.resident
    assert not other.resident
    assert torch.equal(batches(other)[1][0], batches(store)[1][0])


def test_the_store_is_reused_notices_changes_and_mends_itself(tmp_path, cache, monkeypatch):
    photos, decoded, decode = painted(tmp_path), [], store_module.read_photo
    monkeypatch.setattr(store_module, "read_photo", lambda path, side: decoded.append(path) or decode(path, side))
    first = PhotoStore(photos, 128)
    PhotoStore(photos, 128)
    assert len(decoded) == 6

    stat = photos[0].path.stat()
    cv2.imwrite(str(photos[0].path), np.full((96, 128, 3), 7, np.uint8))
    os.utime(photos[0].path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert (PhotoStore(photos, 128)[0] == 7).all()
    assert decoded[6:] == [photos[0].path]

    for entry in cache.iterdir():
        entry.write_bytes(entry.read_bytes()[:100])
    (cache / ".killed.tmp").write_bytes(b"half")
    os.utime(cache / ".killed.tmp", (0, 0))
    on_disk = PhotoStore(photos, 128, "disk")
    assert torch.equal(on_disk[3], first[3])
    assert not (cache / ".killed.tmp").exists()
    for entry in cache.iterdir():  # as another run's eviction would
        entry.unlink()
    assert torch.equal(on_disk[4], first[4])


def test_runs_that_build_at_once_agree_and_stay_under_the_cap(tmp_path, cache, monkeypatch, caplog):
    photos = painted(tmp_path, 12)
    monkeypatch.setenv("SLP_YOLO_CACHE_GB", "0.0002")
    with ThreadPoolExecutor(3) as pool:
        stores = list(pool.map(lambda side: PhotoStore(photos, side, "disk"), (128, 128, 96)))
    assert sum(entry.stat().st_size for entry in cache.iterdir()) <= 200_000
    assert "decoded at each use" in caplog.text
    for built in stores:
        fresh = PhotoStore(photos, built.long_side, False)
        assert all(torch.equal(built[i], fresh[i]) for i in range(12))


def test_a_full_disk_means_decoding_on_the_fly(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(store_module.shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    assert PhotoStore(painted(tmp_path), 128, "disk")[1].shape == (128, 96, 3)
    assert not list(cache.iterdir())
