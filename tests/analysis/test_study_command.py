"""`slp-yolo study` as a user meets it."""

import csv
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from tiny import command, write_tiny

from slp_yolo.analysis.study import dispatch, worker
from slp_yolo.analysis.study.conduct import Conductor
from slp_yolo.analysis.study.definition import read_study
from slp_yolo.data.dataset import DataError

STUDY = """\
model: tiny.yaml
seeds: 2
train: {imgsz: 64, batch: 4, epochs: 2, lr0: 1e-3}
variants:
  plain:
    replace: {MSLSAM: nn.Identity}
  =strips:
"""
PLACE = {"device": "cpu", "threads": 1}


@pytest.fixture
def data(tmp_path):
    Path("mine.yaml").write_text(STUDY)
    return write_tiny(tmp_path)


def jobs(data, text=STUDY, **typed):
    Path("other.yaml").write_text(text)
    conductor = Conductor(read_study("other.yaml"), str(data), typed, say=lambda _line: None)
    return [job for row in conductor.rows for job in row.jobs]


def folders(*args, **kwargs):
    return {job.folder for job in jobs(*args, **kwargs)}


def test_a_killed_study_resumes_and_carries_on_past_failures(data):
    Path("mine.yaml").write_text(STUDY + "  typo: {replace: {MSLSAM: CBAN}}\n  no neck: {train: {aux: true}}\n")
    arguments = ["study", "mine", "--data", data, "--seeds", "1", "epochs=40", "val=False", "threads=1"]
    first = Path(jobs(data, epochs=40, val=False)[0].folder)
    study = subprocess.Popen([sys.executable, "-c", "from slp_yolo.cli import app; app()", *arguments])
    while not (first / "results.csv").exists() or (first / "results.csv").read_text().count("\n") < 4:
        assert study.poll() is None
        time.sleep(0.01)
    workers = psutil.Process(study.pid).children()
    study.kill()
    study.wait()
    assert workers
    while any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in workers):
        time.sleep(0.01)
    assert not (first / "scores-val.json").exists()

    code, output = command(*arguments, "--device", "cpu,cpu")
    assert code == 1
    assert output.index("Estimate: ") < output.index("[1/3]")
    assert "mine.yaml, line 8: There is no block called CBAN" in output
    assert "no neck, seed 0: failed. aux=True needs" in output
    assert "Failed: typo; no neck." in output
    assert "Resuming after epoch" in (first / "train.log").read_text()
    table = Path("runs/study/mine/table.csv")
    rows = list(csv.DictReader(table.read_text("utf-8-sig").splitlines()))
    assert [(row["Variant"], row["Seeds"], row["Verdict"]) for row in rows] == [
        ("plain", "1", "reference"),
        ("'=strips", "1", "unknown"),
        ("typo", "0", "failed"),
        ("no neck", "0", "failed"),
    ]

    # Another study of the same runs trains nothing, and leaves the first one's tables alone.
    before = table.read_bytes()
    Path("mine.yaml").write_text(STUDY + "columns: [mAP, FPS]\n")
    code, output = command(*arguments)
    assert (code, table.read_bytes()) == (0, before)
    assert "2 of 2 runs are done already" in output
    newer = Path("runs/study/mine-2/results.json")
    assert all(variant["runs"][0]["scores"]["FPS"] > 0 for variant in json.loads(newer.read_text())["variants"])


@pytest.mark.parametrize(
    "variant",
    [
        "{replace: {NanoDetect: [RTDETRDecoder, [nc, 32, 20, 2, 2, 1, 32]], MSLSAM: nn.Identity}}",
        "{replace: {MSLSAM: GAMGate}, train: {icc: 0.35, icc_kind: moco, icc_strides: [8], tr: 0.1, tr_kind: ssim}}",
        "{backbone: [[-1, 1, EfficientFormerBackbone, []], [0, 1, Index, [176, 3]]], outputs: [1]}",
    ],
)
def test_a_rival_is_timed_trained_saved_and_scored_without_touching_the_photos(data, variant, monkeypatch):
    monkeypatch.setattr("ultralytics.data.utils.check_font", lambda _name: None)  # Ultralytics' trainer downloads one
    photo = data.parent / "images/train/train0000.jpg"
    photo.write_bytes(photo.read_bytes() + b"as phones write it")
    before = {file: file.read_bytes() for file in data.parent.rglob("*") if file.is_file()}
    job = jobs(data, STUDY + f"  rival: {variant}\n", epochs=1, pretrained=False)[-1]
    Path(job.folder).mkdir(parents=True)
    assert worker.pace(job, PLACE) > 0
    worker.run(job, PLACE)
    job.scores_file.unlink()  # as if killed after training
    worker.run(job, PLACE)
    found = json.loads(job.scores_file.read_text())
    assert found["scores"]["Parameters"] > 10_000
    assert [epoch for epoch, _ in found["curves"]["Box loss"]] == [1]
    assert {file: file.read_bytes() for file in data.parent.rglob("*") if file.is_file()} == before


def test_each_device_takes_one_run_at_a_time(data, monkeypatch):
    started = []

    def start(given, place, timing):
        assert all(process.poll() is not None for device, process in started if device == place["device"])
        started.append((place["device"], subprocess.Popen([sys.executable, "-S", "-c", "pass"])))
        return started[-1][1]

    monkeypatch.setattr(dispatch, "_start", start)
    planned = jobs(data)
    finished = list(dispatch.run_all(planned, [{"device": "0"}, {"device": "1"}]))
    assert sorted(job.folder for job in finished) == sorted(job.folder for job in planned)
    assert [device for device, _ in started[:2]] == ["0", "1"]


def test_a_run_is_reused_only_while_its_data_and_settings_are_the_same(data):
    before = folders(data)
    assert len(before) == 4
    assert folders(data, STUDY.replace("plain", "renamed"), workers=0, threads=1, epochs=2) == before
    assert folders(shutil.copytree(data.parent, "moved")) == before

    seen = [before, folders(data, lr0=0.002), folders(data, STUDY.replace("64", "96"))]
    label, photo = data.parent / "labels/train/train0000.txt", data.parent / "images/val/val0000.jpg"
    for file, content in (
        (label, b"0 0.5 0.5 0.2 0.2\n"),
        (photo, photo.read_bytes() + b"\0"),
        (Path("tiny.yaml"), Path("tiny.yaml").read_bytes().replace(b"32", b"40")),
    ):
        file.write_bytes(content)
        seen.append(folders(data))
    assert len(set().union(*seen)) == 4 * len(seen)


def test_a_run_refuses_data_that_changed_after_it_was_planned(data):
    job = jobs(data)[0]
    (data.parent / "labels/train/train0000.txt").write_text("")
    with pytest.raises(ValueError, match="dataset changed"):
        worker.run(job, PLACE)


def test_missing_imagenet_weights_make_a_run_of_its_own_that_says_so(data, monkeypatch):
    def offline(*_args, **_kwargs):
        raise OSError("no network")

    monkeypatch.setattr(torch.hub, "load_state_dict_from_url", offline)
    Path("mine.yaml").write_text("model: slpnet.yaml\nvariants: {full: }")
    (row,) = Conductor(read_study("mine"), str(data), {}).rows
    assert (row.start, row.jobs[0].args["pretrained"]) == ("random", False)
    monkeypatch.setattr("slp_yolo.analysis.study.plan.load_imagenet", lambda _model: True)
    (other,) = Conductor(read_study("mine"), str(data), {}).rows
    assert other.start == "ImageNet"
    assert other.jobs[0].folder != row.jobs[0].folder


def test_a_recipe_file_leaves_each_variants_own_arguments_in_force(data):
    text = "model: slpnet.yaml\nseeds: 1\nvariants: {without: {train: {icc: 0}}, with: }"
    planned = jobs(data, text, cfg="slpnet-paper.yaml", epochs=3, pretrained=False)
    assert [(job.args["icc"], job.args["epochs"], job.args["optimizer"]) for job in planned] == [
        (0, 3, "SGD"),
        (0.35, 3, "SGD"),
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds: 2", "seed: 2", "line 2: `seed:` is not a setting here. Write `seeds:`"),
        ("seeds: 2", "seeds: 0", "line 2: there must be a seed"),
        ("seeds: 2", "seeds: [0, 1]", "line 2: the value of `seeds:` cannot be used"),
        ("seeds: 2", "columns: [map]", "line 2: there is no column map"),
        ("=strips", "plain", "line 7: invalid YAML (plain is given twice)"),
        ("    replace", "\treplace", "line 6: invalid YAML"),
        ("replace: {MSLSAM: nn.Identity}", "icc: 0", "line 6: `icc:` is not a setting here"),
        ("model: tiny.yaml", "", "line 5: plain has no model"),
        ("tiny.yaml", "absent.yaml", "absent.yaml"),
        ("epochs: 2", "epoch: 2", "line 3: 'epoch' is not a valid YOLO argument"),
        ("epochs: 2", "epochs: many", "epochs=many"),
        ("epochs: 2", "seed: 2", "seed= is set by the study"),
        (STUDY, "", "settings are expected"),
    ],
)
def test_a_faulty_study_gets_a_message_and_trains_nothing(data, old, new, message):
    Path("mine.yaml").write_text(STUDY.replace(old, new))
    code, output = command("study", "mine.yaml", "--data", data)
    assert (code, message in output, Path("runs").exists()) == (1, True, False), output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--only", "nothing"], "it has no variant nothing"),
        (["--device", "99"], "--device 99"),
        (["--split", "test"], "there is no test split"),
        (["epochs"], "name=value"),
    ],
)
def test_a_faulty_option_gets_a_message(data, arguments, message):
    code, output = command("study", "mine", "--data", data, *arguments)
    assert code
    assert message in output


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_study_saved_on_windows_reads_the_same(encoding):
    Path("mine.yaml").write_text(STUDY)
    clean = read_study("mine.yaml")
    Path("mine.yaml").write_text(STUDY, encoding, newline="\r\n")
    assert read_study("mine.yaml") == clean
    assert clean.train["lr0"] == 0.001


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | st.sampled_from(["mAP", "a.yaml"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["model", "train", "published", "replace", "outputs", "mAP", 1]), inner)
    ),
)


@given(st.sampled_from(["variants", "columns", "train", "seeds", "title", "replace"]), VALUES)
def test_any_yaml_is_a_study_or_a_message(key, value):
    Path("any.yaml").write_text(
        yaml.safe_dump({"model": "a.yaml", "variants": {"no": None}, key: value}, sort_keys=False)
    )
    try:
        assert all(isinstance(variant.name, str) for variant in read_study("any.yaml").variants)
    except DataError as error:
        assert str(error).startswith("any.yaml")


def test_results_of_format_1_open_and_later_formats_are_refused():
    def variant(name, values):
        runs = [{"seed": i, "folder": f"trained/{name}{i}", "scores": {"mAP": v}} for i, v in enumerate(values)]
        return {"name": name, "start": "random", "published": {"mAP": 50}, "failure": "", "runs": runs}

    variants = [variant("a", [0.40, 0.41, 0.42]), variant("b", [0.41, 0.42, 0.43]), variant("c", [0.30, 0.31, 0.32])]
    stored = {"title": "T", "columns": ["mAP", "AP_G4"], "conditions": "", "boxes": {"G4": 0}, "variants": variants}
    Path("results.json").write_text(json.dumps({"slp_yolo_study": 1, **stored}))
    assert command("study", "results.json")[0] == 0
    assert Path("runs/study/tables/table.csv").read_text("utf-8-sig").splitlines() == [
        "Variant,Start,Seeds,mAP,mAP sd,AP G4 (n=0),AP G4 (n=0) sd,mAP gap,Verdict,Published mAP",
        "a,random,3,41.0,1.0,n/a,n/a,n/a,reference,50.0",
        "b,random,3,42.0,1.0,n/a,n/a,1.0,within noise,50.0",
        "c,random,3,31.0,1.0,n/a,n/a,-10.0,worse,50.0",
    ]
    assert "mAP,c,b,-11.0,-13.3,-8.7,worse" in Path("runs/study/tables/gaps.csv").read_text()
    Path("results.json").write_text(json.dumps({"slp_yolo_study": 2, **stored}))
    assert "newer slp-yolo" in command("study", "results.json")[1]
