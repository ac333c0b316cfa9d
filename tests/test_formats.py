"""What users store and read: checkpoints' contents, and the manual's table of arguments."""

import hashlib
from pathlib import Path

import pytest

from slp_yolo import PICKLED_AS
from slp_yolo.engine.arguments import FIELDS
from slp_yolo.engine.checkpoint import resume_state
from slp_yolo.engine.model import SLPModel


@pytest.mark.parametrize(
    ("name", "digest"),
    [("slpnet.yaml", "67ba56459e97"), ("slpnet-edge.yaml", "a4f9b61a46fe"), ("yolov8n-chili.yaml", "cc9005eaaf81")],
)
def test_the_classes_and_attributes_in_checkpoints_have_not_changed(name, digest):
    """A checkpoint is a pickle of these. If this fails, released checkpoints need a migration before a new digest."""
    model = SLPModel(name, verbose=False)
    ours = [(path, m) for path, m in model.named_modules() if type(m).__module__ == "ultralytics.nn.modules.slp_yolo"]
    layout = [(path, type(m).__name__, sorted(key for key in vars(m) if key[0] != "_")) for path, m in ours]
    layout += [(key, tuple(value.shape)) for key, value in model.state_dict().items()]
    assert {type(m).__module__.split(".")[0] for m in model.modules()} == {"torch", PICKLED_AS.split(".")[0]}
    assert hashlib.sha256(repr(layout).encode()).hexdigest()[:12] == digest


def test_a_newer_run_is_refused_by_name():
    with pytest.raises(ValueError, match="newer slp-yolo"):
        resume_state({"slp_yolo": {"format": 2, "resume": {}}}, "last.pt")


def test_the_manual_describes_every_argument_in_its_own_words():
    manual = (Path(__file__).parents[1] / "docs/training.md").read_text(encoding="utf-8")
    rows = {line.split("`")[1]: line for line in manual.splitlines() if line.startswith("| `") and line.count("|") == 5}
    assert [name for name, field in FIELDS.items() if field.metadata["text"] not in rows.get(name, "")] == []
