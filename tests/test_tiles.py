import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import fbeta_score

from slp_yolo.engine.threshold import best_f05
from slp_yolo.engine.tiles import join, windows
from slp_yolo.field.video import Tally


@given(st.integers(1, 3000), st.integers(1, 3000), st.integers(100, 2000))
def test_tiles_cover_the_photo_and_overlap(height, width, tile):
    tiles = windows(height, width, tile)
    for axis, side in enumerate((width, height)):
        starts, ends = np.unique(tiles[:, axis]), np.unique(tiles[:, axis + 2])
        assert (starts[0], ends[-1]) == (0, side)
        assert (ends - starts == min(tile, side)).all()
        assert (ends[:-1] - starts[1:] >= tile / 4 - 1).all()


def seen_by(tiles, fruit):
    """What a perfect detector finds in each tile: the box around the part of each stick of points that it shows."""
    found = []
    for tile in tiles:
        shown = [points[((points >= tile[:2]) & (points <= tile[2:])).all(1)] for points in fruit]
        found.append(np.array([[*p.min(0), *p.max(0), 0.9, 0] for p in shown if len(p) > 20]).reshape(-1, 6))
    return found


def stick(start, end, width=30):
    line = np.linspace(start, end, 400)
    return np.concatenate([line + np.array([dx, dy]) * width / 2 for dx in (-1, 0, 1) for dy in (-1, 0, 1)])


@given(st.floats(20, 1980), st.floats(20, 1480), st.floats(20, 1980), st.floats(20, 1480))
def test_a_long_fruit_across_any_seams_comes_out_as_one_box(x1, y1, x2, y2):
    tiles, fruit = windows(1500, 2000, 640), stick((x1, y1), (x2, y2))
    (box,) = join(seen_by(tiles, [fruit]), tiles)
    np.testing.assert_allclose(box[:4], [*fruit.min(0), *fruit.max(0)], atol=10)


def test_fruit_side_by_side_across_a_seam_stay_apart():
    tiles, fruit = windows(640, 1100, 640), [stick((300, y), (800, y)) for y in (100, 135, 170)]
    assert sorted(join(seen_by(tiles, fruit), tiles)[:, 1].round()) == [85, 120, 155]


def test_too_many_tiles_are_refused():
    with pytest.raises(ValueError, match="use a larger one"):
        windows(10_000, 10_000, 64)


@given(st.lists(st.tuples(st.sampled_from([0.1, 0.3, 0.5, 0.7, 0.9]), st.booleans()), min_size=1), st.integers(0, 9))
def test_the_stored_confidence_maximises_f05(detections, missed):
    scores, correct = map(np.array, zip(*detections, strict=True))
    point = best_f05(scores, correct, correct.sum() + missed)
    if not correct.any():
        assert point is None
        return

    def f05(conf):
        return fbeta_score(
            [*correct, *[True] * missed], [*(scores > conf), *[False] * missed], beta=0.5, zero_division=0
        )

    assert point.f05 == pytest.approx(f05(point.conf)) == max(map(f05, (0, 0.2, 0.4, 0.6, 0.8)))


def test_the_tally_counts_steady_tracks_once_and_forgets_them():
    tally = Tally(conf=0.5, patience=5)
    for frame in range(1000):
        steady = [0, 0, 1, 1, frame // 10, 0.8, frame % 10 == 0]  # one frame in ten has the wrong class
        flicker = [0, 0, 1, 1, 1000 + frame, 0.9, 1]
        doubtful = [0, 0, 1, 1, 5000, 0.6 if frame < 100 else 0.2, 1]
        tally.add(np.array([steady, flicker, doubtful]))
        assert len(tally.open) < 12
    assert tally.counts() == {0: 100}
