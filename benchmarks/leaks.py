"""Measure the leak search: what it finds of edited copies, what it wrongly flags, and how its time grows.

python benchmarks/leaks.py accuracy [--data chili-field.yaml]
python benchmarks/leaks.py scale --folder DIR [--photos 5000 10000 20000]
"""

import argparse
import os
import resource
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from slp_yolo.data.check import check_dataset
from slp_yolo.data.dataset import Dataset, Photo
from slp_yolo.data.leaks import leaks_from, twins_in
from slp_yolo.data.load import load_dataset
from slp_yolo.data.photos import read_photo
from slp_yolo.data.report import write_report

Edit = Callable[[Image.Image, np.random.Generator], Image.Image]


def cut(image: Image.Image, margins: np.ndarray) -> Image.Image:
    return ImageOps.crop(image, tuple((margins * (image.size * 2)).astype(int).tolist()))


def gamma(image: Image.Image, power: float) -> Image.Image:
    return image.point([round(255 * (level / 255) ** power) for level in range(256)] * 3)


def noisy(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return Image.fromarray(rng.normal(np.asarray(image), 20).clip(0, 255).astype(np.uint8))


def stamped(image: Image.Image, _rng: np.random.Generator) -> Image.Image:
    image = image.copy()
    ImageDraw.Draw(image).text((16, image.height - 40), "2021-11-19 16:19", "white", font_size=24)
    return image


def combined(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    image = cut(image, rng.uniform(0, 0.08, 4)).transpose(Image.Transpose(int(rng.integers(7))))
    return gamma(ImageOps.scale(image, rng.uniform(0.4, 0.9)), rng.uniform(1, 1.6))


EDITS: dict[str, Edit] = {
    "renamed": lambda image, _: image,
    "JPEG quality 10": lambda image, _: image,
    "shrunk to 160 px": lambda image, _: ImageOps.contain(image, (160, 160), Image.Resampling.LANCZOS),
    "stretched to 416x416": lambda image, _: image.resize((416, 416)),
    "mirrored or turned": lambda image, rng: image.transpose(Image.Transpose(int(rng.integers(7)))),
    "darkened to a quarter": lambda image, _: ImageEnhance.Brightness(image).enhance(0.25),
    "darkened by gamma 1.8": lambda image, _: gamma(image, 1.8),
    "equalised": lambda image, _: ImageOps.equalize(image),
    "reduced to 32 colours": lambda image, _: image.quantize(32).convert("RGB"),
    "greyscale": lambda image, _: image.convert("L"),
    "blurred, radius 4": lambda image, _: image.filter(ImageFilter.GaussianBlur(4)),
    "noise, sigma 20": noisy,
    "date stamp": stamped,
    "5% off every side": lambda image, _: cut(image, np.full(4, 0.05)),
    "10% off every side": lambda image, _: cut(image, np.full(4, 0.1)),
    "15% off one side": lambda image, rng: cut(image, np.eye(4)[rng.integers(4)] * 0.15),
    "centre square": lambda image, _: ImageOps.fit(image, (min(image.size),) * 2),
    "cropped, turned, shrunk and darkened": combined,
    "tilted by 5 degrees": lambda image, _: image.rotate(5, Image.Resampling.BILINEAR),
    "tilted by 15 degrees": lambda image, _: image.rotate(15, Image.Resampling.BILINEAR),
    "20% off every side": lambda image, _: cut(image, np.full(4, 0.2)),
    "padded to a square": lambda image, _: ImageOps.pad(image, (640, 640)),
}


def accuracy(data: str) -> None:
    """Edit each val and test photo. Search for it among all the originals, and among the training photos alone."""
    dataset = load_dataset(data)
    held, train = dataset.splits["val"] + dataset.splits["test"], dataset.splits["train"]
    # The dataset has a few twins of its own, and a copy matched to its source's twin is rightly matched.
    own = leaks_from(dataset, "train") + twins_in(dataset, "val") + twins_in(dataset, "test")
    same = {frozenset(photo.path for photo in pair.photos) for pair in own} | {frozenset([p.path]) for p in held}
    print(f"| Edit | Found, of {len(held)} | Matched to one of {len(train)} other photos |\n|---|--:|--:|")
    for name, edit in EDITS.items():
        with TemporaryDirectory() as folder:
            rng, copies, source = np.random.default_rng(1), [], {}
            for index, photo in enumerate(held):
                path = Path(folder, f"{index}.jpg")
                edit(Image.fromarray(read_photo(photo.path)), rng).save(path, quality=10 if "JPEG" in name else 75)
                copies.append(Photo(path, 0, 0, photo.boxes, photo.classes))
                source[path] = photo.path
            found, wrong = (
                leaks_from(Dataset(Path(folder), [], {"train": copies, "val": among}), "train")
                for among in (held + train, train)
            )
        right = sum({source[pair.photos[0].path], pair.photos[1].path} in same for pair in found)
        alarms = sum({source[pair.photos[0].path], pair.photos[1].path} not in same for pair in wrong)
        print(f"| {name} | {right} | {alarms} |", flush=True)


def fill(folder: Path, count: int, dataset: Dataset) -> None:
    """Write 640x480 collages of training photos, all different, and plant a copy of each val photo among them."""
    rng = np.random.default_rng(0)
    pictures = [read_photo(photo.path, 640) for photo in dataset.splits["train"]]
    pictures = [picture for picture in pictures if min(picture.shape[:2]) > 240]

    def tile() -> np.ndarray:
        picture = np.rot90(pictures[rng.integers(len(pictures))], int(rng.integers(4)))
        top, left = rng.integers(np.subtract(picture.shape[:2], (240, 160)))
        return picture[top : top + 240, left : left + 160]

    def save(image: Image.Image, name: str) -> None:
        image.save(folder / f"{name}.jpg")
        (folder / f"{name}.txt").write_text("0 0.5 0.5 0.2 0.1\n" + "0 0.2 0.7 0.1 0.3\n")

    folder.mkdir(parents=True)
    for index in range(count):
        save(Image.fromarray(np.vstack([np.hstack([tile() for _ in range(4)]) for _ in range(2)])), f"collage{index}")
    for index, photo in enumerate(dataset.splits["val"]):
        save(original := Image.fromarray(read_photo(photo.path)), f"original{index}")
        save(combined(original, rng), f"copy{index}")


def scale(data: str, folder: Path, counts: list[int]) -> None:
    """Time a whole check, report included, with an empty cache and a 7:2:1 split."""
    dataset = load_dataset(data)
    if not folder.exists():
        fill(folder, max(counts), dataset)
    planted = range(len(dataset.splits["val"]))
    print(f"| Photos | Seconds | Peak MB | Copies found, of {len(planted)} | Other pairs |\n|--:|--:|--:|--:|--:|")
    for count in counts:
        collages = [f"collage{index}" for index in range(count - 2 * len(planted))]
        train, val, test = np.split(collages, [len(collages) * 7 // 10, len(collages) * 9 // 10])
        lists = {"train": [*train, *(f"copy{i}" for i in planted)], "val": [*val, *(f"original{i}" for i in planted)]}
        with TemporaryDirectory() as scratch:
            for split, names in (lists | {"test": test}).items():
                Path(scratch, f"{split}.txt").write_text("".join(f"{folder.absolute() / name}.jpg\n" for name in names))
            os.environ["SLP_YOLO_CACHE"] = f"{scratch}/cache"
            start = time.perf_counter()
            findings = check_dataset(scratch)
            write_report(findings, Path(scratch, "report"))
            seconds = time.perf_counter() - start
        stems = [[photo.path.stem for photo in pair.photos] for pair in findings.leaks + findings.twins]
        right = sum(one.replace("copy", "original") == other for one, other in stems)
        wrong = sum("collage" in one + other for one, other in stems)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print(f"| {count:,} | {seconds:.0f} | {peak} | {right} | {wrong} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["accuracy", "scale"])
    parser.add_argument("--data", default="chili-field.yaml")
    parser.add_argument("--folder", type=Path, default=Path("runs/leak-photos"), help="made once; 1.2 GB")
    parser.add_argument("--photos", type=int, nargs="+", default=[5000, 10000, 20000])
    arguments = parser.parse_args()
    if arguments.what == "accuracy":
        accuracy(arguments.data)
    else:
        scale(arguments.data, arguments.folder, arguments.photos)
