"""A first training run that needs no data and no download."""

from pathlib import Path

from ultralytics import YOLO
from ultralytics.utils import LOGGER

from slp_yolo.data.load import load_dataset

DATA = "pepper-demo.yaml"
PICTURES = 8


def run_demo(out: Path, epochs: int) -> tuple[float, Path]:
    """Train SLP-Net on drawn scenes, in a new folder like `out`. Returns its AP50 and the folder of its predictions."""
    LOGGER.info("Training SLP-Net on synthetic scenes. Its score says nothing about real photos.")
    model = YOLO("slpnet.yaml")
    folder = {"project": str(out.absolute().parent), "name": out.name}
    metrics = model.train(data=DATA, imgsz=128, epochs=epochs, pretrained=False, **folder)
    pictures = Path(model.trainer.save_dir) / "synthetic-predictions"
    pictures.mkdir()
    for photo in load_dataset(DATA, ["val"]).split("val")[:PICTURES]:
        model.predict(photo.path, agnostic_nms=True, verbose=False)[0].save(
            str(pictures / photo.path.name), line_width=1
        )
    return float(metrics.box.map50), pictures
