import re
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
from test_training import train
from typer.testing import CliRunner
from ultralytics import YOLO

from slp_yolo.cli import app
from slp_yolo.engine.model import SLPModel
from slp_yolo.paths import CFG, packaged

NAME = "slpnet-edge-chili.pt"


def test_the_file_is_small_and_names_no_machine():
    file = packaged(NAME)
    assert file.stat().st_size < 5e6
    with zipfile.ZipFile(file) as archive:
        pickled = archive.read(next(name for name in archive.namelist() if name.endswith("data.pkl")))
    assert re.findall(rb"/[a-z]+/[a-z]+\S*|timm\.\w+", pickled) == []


def test_it_is_the_shipped_yaml_at_its_trained_size():
    yolo = YOLO(NAME)
    assert yolo.names == {0: "healthy", 1: "diseased"}
    assert yolo.overrides["imgsz"] == 416
    assert 0.2 < yolo.model.f05_conf < 0.9
    fresh, x = SLPModel("slpnet-edge.yaml", verbose=False).eval(), torch.rand(1, 3, 64, 64)
    fresh.load_state_dict(yolo.model.state_dict())
    torch.testing.assert_close(fresh(x)[0], yolo.model(x)[0])


def test_it_scores_what_its_card_says(shared):
    card = (Path(__file__).parents[1] / "docs/model-card.md").read_text(encoding="utf-8")
    stated = float(re.search(r"\| val \| \d+ \| ([\d.]+)", card)[1])
    scores = YOLO(NAME).val(data=shared / "data/chili-field/data.yaml", rect=False, plots=False).scores
    assert 100 * scores["mAP"] == pytest.approx(stated, abs=0.15)


def test_an_export_lands_in_the_working_folder():
    before = sorted(CFG.rglob("*"))
    assert Path(YOLO(NAME).export(format="onnx", imgsz=96)).resolve() == Path("slpnet-edge-chili.onnx").resolve()
    assert sorted(CFG.rglob("*")) == before


def test_a_local_file_of_that_name_wins():
    YOLO("slpnet.yaml").save(NAME)
    assert len(YOLO(NAME).names) == 3


@pytest.mark.parametrize(
    "given", [{"model": NAME, "pretrained": True}, {"model": "slpnet-edge.yaml", "pretrained": NAME}]
)
def test_it_starts_a_run_on_other_classes_offline(scenes, given, caplog):
    tuned = train(scenes, **given, lr0=1e-6).model
    assert tuned.names != YOLO(NAME).names
    torch.testing.assert_close(tuned.model[3].conv.weight, YOLO(NAME).model.model[3].conv.weight, atol=1e-3, rtol=0)
    assert "starts from random" not in caplog.text


def test_count_and_report_take_the_bare_name(scenes):
    shutil.copytree(scenes.parent, "set")
    Path("set/data.yaml").write_text("train: images/train\nval: images/val\nnames: [healthy, diseased]\n")
    for command in (f"count {NAME} set/images/val --imgsz 96", f"report {NAME} --data set --imgsz 96"):
        result = CliRunner().invoke(app, command)
        assert result.exit_code == 0, result.output
    assert Path("runs/count/counts.csv").is_file()
    assert next(Path("runs").rglob("report.html")).stat().st_size
