"""Says where a detector's mAP is lost on val, by the points gained when one kind of error is put right."""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from common import print_table

from slp_yolo.analysis.detector import Detector
from slp_yolo.analysis.mistakes import NEAR
from slp_yolo.engine.coco import Matches, Scene


def nearest(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    """For each detection, its largest IoU with a true box of any class, and that box."""
    overlaps = np.pad(scene.overlaps(), ((0, 0), (0, 1)))
    return overlaps.max(1), overlaps.argmax(1)


def first_hits(scene: Scene) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The most confident detection on each fruit, that fruit, and which detections are on none."""
    overlap, box = nearest(scene)
    on_fruit = np.flatnonzero(overlap >= 0.5)
    boxes, first = np.unique(box[on_fruit], return_index=True)
    return on_fruit[first], boxes, overlap < NEAR


def fitted(scene: Scene) -> np.ndarray:
    rows, boxes, _ = first_hits(scene)
    found = scene.found.copy()
    found[rows, :4] = scene.truth[boxes]
    return found


def classified(scene: Scene) -> np.ndarray:
    rows, boxes, _ = first_hits(scene)
    found = scene.found.copy()
    found[rows, 5] = scene.photo.classes[boxes]
    return found


def without_alarms(scene: Scene) -> np.ndarray:
    return scene.found[~first_hits(scene)[2]]


def without_misses(scene: Scene) -> np.ndarray:
    missed = np.setdiff1d(np.arange(len(scene.truth)), first_hits(scene)[1])
    added = np.column_stack((scene.truth[missed], np.ones(len(missed)), scene.photo.classes[missed]))
    return np.concatenate((added, scene.found))


REPAIRS: dict[str, Callable[[Scene], np.ndarray]] = {
    "Exact boxes": fitted,
    "Right classes": classified,
    "No alarms on background": without_alarms,
    "No fruit unfound": without_misses,
}


def measure(options: argparse.Namespace) -> Iterator[list[str]]:
    for file in options.checkpoints:
        scenes = Detector(Path(file)).score(options.data, "val").scenes
        base = Matches(scenes).ap()
        gains = (Matches([Scene(s.photo, repair(s)) for s in scenes]).ap() - base for repair in REPAIRS.values())
        yield [file, f"{100 * base:.1f}", *(f"{100 * gain:+.1f}" for gain in gains)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoints", nargs="+")
    parser.add_argument("--data", default="chili-field.yaml")
    print_table(["Checkpoint", "val mAP", *REPAIRS], measure(parser.parse_args()))
