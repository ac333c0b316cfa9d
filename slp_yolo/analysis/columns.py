"""The figures that tables can show: each one's heading, and how it is rounded."""

from decimal import Decimal
from typing import NamedTuple

from slp_yolo.analysis.tables import rounded
from slp_yolo.engine.coco import BUCKETS, SHAPES


class Column(NamedTuple):
    heading: str
    scale: int = 100
    digits: int = 1
    by_seed: bool = True  # whether it changes with training, unlike a model's size

    def shown(self, value: float | None) -> Decimal | int | None:
        if value is not None and not self.digits:
            return round(value)
        return rounded(None if value is None else value * self.scale, self.digits)


COLUMNS = {
    **{name: Column(name) for name in ("mAP", "AP50", "AP75", "P", "R", "F0.5")},
    **{f"AP_{bucket}": Column(f"AP {bucket}") for bucket in BUCKETS[1:]},
    **{f"{name}_tuned": Column(f"{name} tuned") for name in ("P", "R", "F0.5")},
    "conf_tuned": Column("Confidence", 1, 3),
    **{f"ECS_{shape}": Column(f"ECS {shape}", 1, 2) for shape in SHAPES},
    **{f"feature_ECS_{shape}": Column(f"Feature ECS {shape}", 1, 2) for shape in SHAPES},
    "Parameters": Column("Parameters", 1, 0, by_seed=False),
    "GFLOPs": Column("GFLOPs", 1, 2, by_seed=False),
    "MB": Column("MB", 1, 1, by_seed=False),
    "FPS": Column("FPS", 1, 1, by_seed=False),
}


def heading(name: str, boxes: dict[str, int]) -> str:
    """A column's heading, with the number of boxes if it is a bucket's."""
    bucket = name.rpartition("_")[2]
    return COLUMNS[name].heading + (f" (n={boxes[bucket]})" if bucket in boxes else "")
