"""Activation, packaging and checkpoints, each in a process of its own."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import torch
from ultralytics import YOLO

ROOT = Path(__file__).parents[1]
LIBRARIES = sysconfig.get_path("purelib")
# -S skips the .pth file, and the editable install with it
WITHOUT_US = (
    [sys.executable, "-S", "-c"],
    f"import sys; sys.path.append({LIBRARIES!r}); sys.modules['slp_yolo'] = None\n",
)


def run(*command, ok=True, **environment):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=os.environ | environment)
    assert (done.returncode == 0) == ok, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout + done.stderr


def without_us(code, **options):
    return run(*WITHOUT_US[0], WITHOUT_US[1] + code, **options)


def test_python_starts_without_importing_anything_of_ours():
    code = "import sys; print([m for m in sys.modules if m.startswith(('slp', '_slp', 'torch', 'ultra'))])"
    assert run(sys.executable, "-c", code).strip() == "['_slp_yolo_hook']"


def test_importing_the_package_activates_it_where_pth_files_are_skipped():
    code = f"""
import sys
sys.path[:0] = [{str(ROOT)!r}, {LIBRARIES!r}]
from ultralytics import YOLO
import slp_yolo
print(type(YOLO("slpnet.yaml").model).__name__)"""
    assert run(sys.executable, "-S", "-c", code).strip() == "SLPModel"


def test_stock_training_is_bit_identical(scenes, tmp_path):
    shutil.copytree(scenes.parent, "set")  # stock writes caches beside the labels
    code = """
import ultralytics.utils.downloads as downloads
downloads.is_url = lambda *_, **__: False  # stock looks for a font online
from ultralytics import YOLO
model = YOLO("yolov8n.yaml")
model.train(data="set/data.yaml", imgsz=64, epochs=1, batch=4, plots=False, project={!r}, name={!r})
print("patched:", hasattr(YOLO.train, "__wrapped__"))"""
    assert "patched: True" in run(sys.executable, "-c", code.format(str(tmp_path), "with"))
    assert "patched: False" in without_us(code.format(str(tmp_path), "without"))
    states = [
        torch.load(f"{name}/weights/last.pt", weights_only=False)["model"].state_dict() for name in ("with", "without")
    ]
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_a_checkpoint_opened_without_the_package_installs_nothing():
    YOLO("slpnet.yaml").save("ours.pt")
    code = """
import ultralytics.nn.tasks as tasks
tasks.check_requirements = lambda *names: print("INSTALLING", names)
tasks.load_checkpoint("ours.pt")"""
    output = without_us(code, ok=False)
    assert "requires missing Ultralytics module 'ultralytics.nn.modules.slp_yolo'" in output
    assert "INSTALLING" not in output


def test_checkpoints_open_with_plain_torch_and_with_restricted_loading():
    for name in ("slpnet", "yolov8n-chili"):
        YOLO(f"{name}.yaml").save(f"{name}.pt")
    code = """
import torch
torch.load("slpnet.pt", weights_only=False)
from ultralytics import YOLO
for name in ("slpnet.pt", "yolov8n-chili.pt"):
    print(YOLO(name).model(torch.zeros(1, 3, 64, 64))[0].shape[1])"""
    assert run(sys.executable, "-c", code, ULTRALYTICS_SAFE_LOAD="1").split() == ["7", "6"]


@pytest.mark.parametrize(("origin", "model"), [("wheel", "slpnet.yaml"), ("git", "yolov8n-chili.yaml")])
def test_an_install_outside_the_checkout_trains_from_the_command_line(scenes, tmp_path, origin, model):
    source = tmp_path / "source"
    source.mkdir()
    for name in ("slp_yolo", "cfg"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", "_slp_yolo_hook.py", "slp_yolo.pth"):
        shutil.copy(ROOT / name, source)
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", source)  # by way of the sdist
        (package,) = (tmp_path / "dist").glob("*.whl")
    else:
        git = ("git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org")
        for step in (("init",), ("add", "."), ("commit", "-m", "test")):
            run(*git, *step)
        package = f"git+{source.as_uri()}"
    # A new environment that borrows the large libraries. Python reads no .pth file from a borrowed folder.
    venv.create("env")
    python = tmp_path / "env/bin/python"
    (next(tmp_path.glob("env/lib/*/site-packages")) / "libraries.pth").write_text(LIBRARIES)
    run(
        python, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed", package
    )
    shutil.rmtree(source)

    assert str(tmp_path / "env") in run(python, "-c", "import slp_yolo; print(slp_yolo.__file__)")
    settings = f"data={scenes} imgsz=64 epochs=1 batch=4 plots=False pretrained=False threads=1 icc=0.2".split()
    output = run(
        python, Path(sys.executable).with_name("yolo"), "train", f"model={model}", f"project={tmp_path}", *settings
    )
    assert "icc_loss" in output
    photo = next((scenes.parent / "images/val").iterdir())
    predict = ("predict", "model=slpnet-edge-chili.pt", f"source={photo}", "save=False")
    assert " 416x416 " in run(python, Path(sys.executable).with_name("yolo"), *predict)
    assert YOLO("train/weights/best.pt").ckpt["train_args"]["icc"] == 0.2


@pytest.mark.parametrize("launch", ["torchrun", "device list"])
def test_two_ranks_stay_in_step_though_one_has_no_boxes(scenes, tmp_path, launch):
    Path("ranks.py").write_text(f"""
import os, sys, torch
from ultralytics import YOLO
from ultralytics.utils import RANK

def empty_rank_1(trainer):
    if int(os.environ["RANK"]) == 1:
        for rows in trainer.train_loader._fruit.of:
            rows[:] = 0

def record(trainer):
    weights = dict(trainer.step.objective.named_parameters())
    torch.save((weights, trainer.args.icc, float(trainer.tloss["box_loss"])), f"rank{{os.environ['RANK']}}.pt")

def as_two_gpus(trainer):
    trainer.ddp, trainer.world_size = True, 2

model = YOLO("slpnet.yaml")
model.add_callback("on_train_start", empty_rank_1)
model.add_callback("on_train_epoch_end", record)
if RANK == -1:
    model.add_callback("on_pretrain_routine_start", lambda t: as_two_gpus(t) if "RANK" not in os.environ else None)
model.train(data={str(scenes)!r}, imgsz=64, epochs=2, batch=4, plots=False, pretrained=False, threads=1, icc=0.2,
            device="cpu", project={str(tmp_path)!r})
""")
    torchrun = ("-m", "torch.distributed.run", "--nproc_per_node=2", "--rdzv-backend=c10d", "--local-addr=127.0.0.1")
    launcher = (*torchrun, "--rdzv-endpoint=127.0.0.1:0") if launch == "torchrun" else ()
    run(sys.executable, *launcher, "ranks.py", GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo")
    (first, icc0, box0), (second, icc1, box1) = (torch.load(f"rank{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert (icc0, icc1, box1) == (0.2, 0.2, 0)
    assert box0 > 0
    assert [path.parent.parent.name for path in tmp_path.glob("*/weights/best.pt")] == ["train"]
