"""COCO's AP, the bootstrap and the interval over seeds, each against an independent implementation."""

from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from slp_yolo.analysis.mistakes import confusion, outcomes, worst
from slp_yolo.analysis.noise import gap_over_seeds, interval, resampled_map
from slp_yolo.data.dataset import Photo
from slp_yolo.engine.coco import Matches, Scene
from slp_yolo.engine.scores import at_confidence, average_precisions, summary

SIZE = 512


def scene(boxes, classes, found):
    photo = Photo(Path("a.jpg"), SIZE, SIZE, np.float32(boxes).reshape(-1, 4) / SIZE, np.array(classes, np.int64))
    found = np.array(found, float).reshape(-1, 6)
    return Scene(photo, found[np.argsort(-found[:, 4], kind="stable")])


def random_scenes(seed, photos=6, noise=20):
    """Overlapping boxes of every size and shape, near-copies of them as detections, and some noise."""
    rng, scenes = np.random.default_rng(seed), []

    def boxes(n):
        corner = rng.integers(0, 60, (n, 2))
        return np.c_[corner, corner + rng.choice([8, 20, 32, 40, 96, 100, 160, 300], (n, 2))]

    for i in range(photos):
        truth = boxes(rng.integers(i == 0, 9))
        classes = rng.integers(3, size=len(truth))
        copies = np.repeat(truth, 2, 0) + rng.uniform(-3, 3, (2 * len(truth), 4))
        found = np.r_[copies, boxes(rng.integers(noise))]
        kinds = np.r_[np.repeat(classes, 2), rng.integers(4, size=len(found) - len(copies))]
        scenes.append(scene(truth, classes, np.c_[found, rng.random(len(found)), kinds]))
    return scenes


def pycocotools_scores(scenes, by_shape=False):
    """With `by_shape`, each box's aspect ratio is passed off as its area."""

    def dataset(rows):
        annotations = []
        for number, (image, (x1, y1, x2, y2), kind, score) in enumerate(rows, 1):
            w, h = x2 - x1, y2 - y1
            area = max(w, h) / min(w, h) if by_shape else w * h
            box = {"bbox": [x1, y1, w, h], "area": area, "iscrowd": 0, "score": score}
            annotations.append({"id": number, "image_id": image, "category_id": int(kind), **box})
        coco = COCO()
        images, categories = [{"id": i} for i in range(len(scenes))], [{"id": i} for i in range(4)]
        coco.dataset = {"images": images, "categories": categories, "annotations": annotations}
        coco.createIndex()
        return coco

    truth = [(i, b, c, 1) for i, s in enumerate(scenes) for b, c in zip(s.truth, s.photo.classes, strict=True)]
    found = [(i, row[:4], row[5], row[4]) for i, s in enumerate(scenes) for row in s.found]
    judge, names = COCOeval(dataset(truth), dataset(found), "bbox"), ["mAP", "AP_small", "AP_medium", "AP_large"]
    if by_shape:
        judge.params.areaRng = [[0, 2.5 - 1e-9], [2.5, 5 - 1e-9], [5, 8 - 1e-9], [8, 1e9]]
        names = ["AP_G1", "AP_G2", "AP_G3", "AP_G4"]
    judge.evaluate()
    judge.accumulate()
    precision = judge.eval["precision"][..., -1]
    parts = {name: precision[..., k] for k, name in enumerate(names)}
    parts |= {} if by_shape else {"AP50": precision[0, ..., 0], "AP75": precision[5, ..., 0]}
    return {name: part[part >= 0].mean() if (part >= 0).any() else None for name, part in parts.items()}


@given(st.integers(0, 10**6), st.integers(1, 6), st.sampled_from([1, 20, 20, 600]))
def test_every_ap_equals_pycocotools(seed, photos, noise):
    scenes = random_scenes(seed, photos, noise)
    expected = pycocotools_scores(scenes) | pycocotools_scores(scenes, by_shape=True)
    assert average_precisions(Matches(scenes)) == pytest.approx(expected, abs=1e-9)


@given(st.integers(0, 10**6))
def test_weighting_photos_equals_repeating_them(seed):
    scenes, weights = random_scenes(seed), np.random.default_rng(seed).integers(4, size=6) + np.eye(6, dtype=int)[0]
    repeated = [each for each, count in zip(scenes, weights, strict=True) for _ in range(count)]
    assert Matches(scenes).ap(weights=weights) == pytest.approx(pycocotools_scores(repeated)["mAP"], abs=1e-9)


def test_a_photo_with_over_100_fruit_can_score_full_marks():
    boxes = [[x, y, x + 20, y + 20] for x in range(0, 480, 40) for y in range(0, 480, 40)]
    assert Matches([scene(boxes, [0] * 144, [[*box, 0.9, 0] for box in boxes])]).ap() == 1


def test_an_empty_bucket_reads_na_beside_its_count():
    scenes = [scene([[0, 0, 40, 100]], [0], [])]
    matches = Matches(scenes)
    scores = average_precisions(matches) | {"P": 0, "R": 0, "F0.5": 0} | at_confidence(scenes, None)
    lines = {line.split()[0]: line.split()[-2:] for line in summary(scores, matches.boxes).splitlines() if line}
    assert (lines["G1,"], lines["G2,"], lines["small,"]) == (["0", "n/a"], ["1", "0.000"], ["0", "n/a"])


def test_the_bootstrap_interval_agrees_with_scipys():
    scenes = random_scenes(1, photos=25)
    matches = Matches(scenes)
    expected = scipy.stats.bootstrap(
        [np.arange(25)],
        lambda drawn: matches.ap(weights=np.bincount(drawn, minlength=25)),
        n_resamples=500,
        method="percentile",
        rng=1,
    ).confidence_interval
    assert interval(resampled_map(matches, 500)) == pytest.approx(expected, abs=0.015)
    assert not (resampled_map(matches, 20) - resampled_map(Matches(scenes), 20)).any()


SAMPLES = st.lists(st.integers(0, 1000).map(lambda n: n / 1000), min_size=2, max_size=6, unique=True)


@given(SAMPLES, SAMPLES)
def test_the_interval_over_seeds_is_welchs(first, second):
    expected = scipy.stats.ttest_ind(first, second, equal_var=False)
    gap = gap_over_seeds(first, second)
    assert gap[1:] == pytest.approx(expected.confidence_interval(), rel=1e-4, abs=1e-5)
    assert gap.verdict == "within noise" or expected.pvalue < 0.05


@pytest.mark.parametrize(
    ("scores", "others", "verdict"),
    [
        ([0.9], [0.1, 0.11], "unknown"),
        ([0.5, 0.51], [0.1, 0.11], "better"),
        ([0.1, 0.11], [0.5, 0.51], "worse"),
        ([0.0001, 0.0001], [0, 0], "within noise"),
    ],
)
def test_verdicts(scores, others, verdict):
    assert gap_over_seeds(scores, others).verdict == verdict


def test_mistakes_are_counted_and_explained():
    truth = [[x, 0, x + 50, 50 + x / 10] for x in range(0, 500, 100)]
    found = [
        [*truth[0], 0.9, 0],
        [*truth[0], 0.8, 0],
        [*truth[1], 0.7, 1],
        [200, 0, 215, 50, 0.6, 0],
        [0, 300, 50, 350, 0.95, 0],
        [*truth[3], 0.2, 0],
    ]
    example = scene(truth, [0] * 5, found)
    misses, alarms = worst(outcomes(example, 0.5), 9)
    assert [miss.cause for miss in misses] == ["not found", "low confidence", "loose box", "wrong class"]
    assert [alarm.cause for alarm in alarms] == ["nothing labelled here", "duplicate", "wrong class", "loose box"]
    assert confusion([example], {0: "a", 1: "b"}, 0.5).tolist() == [[1, 1, 3], [0, 0, 0], [3, 0, 0]]
    expected = {"P_tuned": 2 / 6, "R_tuned": 2 / 5, "F0.5_tuned": 1.25 * 2 / (0.25 * 5 + 6), "conf_tuned": 0.1}
    assert at_confidence([example], 0.1) == pytest.approx(expected)
