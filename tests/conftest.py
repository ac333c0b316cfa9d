import os
import tempfile
from pathlib import Path

_HOME = tempfile.TemporaryDirectory(prefix="slp-yolo-tests-")
os.environ.update(
    YOLO_OFFLINE="true",
    YOLO_AUTOINSTALL="false",
    YOLO_CONFIG_DIR=_HOME.name,
    SLP_YOLO_CACHE=f"{_HOME.name}/cache",
    HF_HOME=f"{_HOME.name}/hub",
    HF_HUB_OFFLINE="1",
    TORCH_HOME=f"{_HOME.name}/torch",
    OMP_NUM_THREADS="1",  # the suite runs one process a core
)

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402
from ultralytics import settings as yolo_settings  # noqa: E402

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")
yolo_settings.update(datasets_dir=f"{_HOME.name}/datasets", runs_dir=f"{_HOME.name}/runs", sync=False)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared():
    """The reference material beside the checkout; tests that need it skip without it."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("no shared/ beside the checkout")
    return folder


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """The YAML of eight train and four val scenes."""
    from slp_yolo.data.scenes import write_scenes

    return write_scenes(tmp_path_factory.mktemp("scenes") / "set", train=8, val=4, size=96)
