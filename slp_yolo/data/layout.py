"""From whatever `data=` names to a `Layout`: where each split's photos are, and what the YAML says about them."""

import math
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml

from slp_yolo.data import limits
from slp_yolo.data.archives import ARCHIVE_SUFFIXES, unpacked
from slp_yolo.data.dataset import SPLITS, DataError, Problem
from slp_yolo.data.files import entries, folded, read_text, subfolders, walk
from slp_yolo.data.formats.labels import class_name
from slp_yolo.data.pairing import COCO_FOLDERS, FORMATS, PHOTO_FOLDERS, is_photo, split_named
from slp_yolo.paths import CFG, packaged

_YAML = (".yaml", ".yml")
_NULL = ("", "~", "null", "Null", "NULL")
_CHOICES = {"format": FORMATS, "unlabelled": ("background", "skip"), "boxes_on": ("upright", "stored")}


@dataclass
class Layout:
    """A dataset before any photo or label is read. Each split lists folders, photo lists or COCO files."""

    source: Path
    root: Path
    splits: dict[str, list[Path]]
    names: list[str] | None = None
    nc: int | None = None
    class_map: dict[str, str | None] = field(default_factory=dict)
    keypoints: int = 0
    format: str | None = None
    unlabelled: str | None = None
    boxes_on: str | None = None
    unused: list[Path] = field(default_factory=list)  # photos beside the splits that were found by name
    help: str = "Correct the path in the dataset YAML"


def find_layout(data: str | Path, wanted: Sequence[str]) -> Layout:
    """Resolve `data`, building or downloading a known dataset on first use."""
    source = _locate(str(data))
    place = unpacked(source) if source.name.lower().endswith(ARCHIVE_SUFFIXES) and source.is_file() else source
    if place.suffix.lower() == ".json" and place.is_file():
        return Layout(source, place.parent, {wanted[0]: [place]})
    if place.is_dir():
        place = _unwrapped(place)
        place = _yaml_in(place) or place
    if place.is_dir():
        return _discovered(Layout(source, place, {}), wanted)
    if place.suffix.lower() not in _YAML:
        raise DataError(Problem(place, "this is not a dataset", "Give a YAML, a folder, a COCO file or an archive"))
    return _from_yaml(source, place, wanted)


def _stock_yamls() -> Path:
    spec = find_spec("ultralytics")  # found without the seconds that importing it takes
    return Path(str(spec and spec.origin)).parent / "cfg" / "datasets"


def _datasets_dir() -> Path:
    from ultralytics.utils import SETTINGS

    return Path(SETTINGS["datasets_dir"])


def _locate(data: str) -> Path:
    if data.lower().startswith(("http://", "https://")):
        from ultralytics.utils.checks import check_file

        data = str(check_file(data, download_dir=str(_datasets_dir())))
    if data and os.path.exists(path := os.path.expanduser(data)):
        return Path(os.path.abspath(path))
    for name in (data, f"{data}.yaml"):
        for known in (Path(name), packaged(name), _stock_yamls() / name):
            if known and os.path.isfile(known):
                return known.absolute()
    shipped = ", ".join(sorted(path.name for path in (CFG / "datasets").glob("*.yaml")))
    raise DataError(Problem(Path(data), "there is no such dataset", f"Give an existing path, or one of {shipped}"))


def _unwrapped(folder: Path) -> Path:
    """Archives often hold one folder that holds the dataset."""
    for _ in range(limits.FOLDER_DEPTH):
        inside = entries(folder)
        if len(inside) != 1 or not inside[0].is_dir() or split_named(inside[0].name):
            break
        folder /= inside[0].name
    return folder


def _yaml_in(folder: Path) -> Path | None:
    files = [folder / entry.name for entry in entries(folder) if entry.name.lower().endswith(_YAML)]
    usual = [file for file in files if file.stem.lower() == "data"]
    files = usual or [file for file in files if {"names", "nc", "train", "class_map"} & _read_yaml(file).keys()]
    if len(files) > 1:
        raise DataError(Problem(folder, f"it holds {len(files)} dataset YAMLs", "Give the one that you mean"))
    return files[0] if files else None


def _discovered(layout: Layout, wanted: Sequence[str]) -> Layout:
    layout.splits = _discover(layout.root, wanted)
    folders = [path for paths in layout.splits.values() for path in paths if path.is_dir() and split_named(path.name)]
    if folders and folders[0] != layout.root:
        beside = [folders[0].parent / entry.name for entry in entries(folders[0].parent)]
        inside = {path: walk(path) if path.is_dir() else [path] for path in beside if path not in folders}
        layout.unused = [path for path, files in inside.items() if any(is_photo(file.name) for file in files)]
    return layout


def _discover(root: Path, wanted: Sequence[str]) -> dict[str, list[Path]]:
    """The splits of a folder, from the usual layouts. A folder without splits serves as the first one asked for."""

    def by_split(paths: list[Path]) -> dict[str, list[Path]]:
        found = {split: [path for path in paths if split_named(path.stem) == split] for split in SPLITS}
        return {split: paths for split, paths in found.items() if paths}

    def files(folder: Path | None, suffix: str) -> list[Path]:
        if folder is None or not folder.is_dir():
            return []
        paths = [folder / entry.name for entry in entries(folder)]
        labelled = {path.stem.lower() for path in paths if is_photo(path.name)}  # test.txt may be the label of test.jpg
        return [path for path in paths if path.suffix.lower() == suffix and path.stem.lower() not in labelled]

    folders = subfolders(root)
    photos = [folders[name] for name in PHOTO_FOLDERS if name in folders]
    voc_lists = files(folders["imagesets"] / "Main", ".txt") if "imagesets" in folders else []
    lists = by_split([path for path in voc_lists + files(root, ".txt") if path.stem.isalpha()])  # not pepper_train.txt
    if "train" not in lists and (both := [path for path in voc_lists if path.stem == "trainval"]):
        lists = {"train": both} | lists
    coco_folders = [root, *(folders[name] for name in COCO_FOLDERS if name in folders)]
    return (
        by_split(list(folders.values()))
        or by_split([inner for folder in photos for inner in subfolders(folder).values()])
        or lists
        or by_split([path for folder in coco_folders for path in files(folder, ".json")])
        or {wanted[0]: photos or [root]}
    )


def _read_yaml(path: Path) -> dict[str, Any]:
    """Every scalar stays text, so that a class called `no` or `01` keeps its name."""
    text = read_text(path, limits.YAML_BYTES)
    try:
        document = yaml.load(text, Loader=yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = f"invalid YAML ({getattr(error, 'problem', None) or 'nested too deeply, or not text'})"
        raise DataError(Problem(path, cause, "Correct it", f"line {mark.line + 1}" if mark else "")) from error
    if not isinstance(document, dict):
        raise DataError(Problem(path, "it holds no `key: value` settings", "Give it `train:`, `val:` and `names:`"))
    return {folded(key): value for key, value in document.items() if value not in _NULL}


def _from_yaml(source: Path, file: Path, wanted: Sequence[str]) -> Layout:
    settings = _read_yaml(file)
    if source.is_file() and source != file:  # in an archive, these two speak of the machine that packed it
        settings = {key: value for key, value in settings.items() if key not in ("path", "download")}
    problems: list[Problem] = []

    def setting(key: str, parse: Any, form: str) -> Any:
        try:
            return parse(settings[key]) if key in settings else None
        except (TypeError, ValueError, AttributeError, KeyError, OverflowError):
            problems.append(Problem(file, "the value cannot be used", f"Write {form}", f"`{key}:`"))
            return None

    layout = Layout(source, file.parent, {})
    layout.names = setting(
        "names", _names, "a list of different names, or `0: name` lines numbered from 0 without gaps"
    )
    layout.nc = setting("nc", _count, f"the number of classes, from 1 to {limits.CLASSES}")
    layout.class_map = setting("class_map", _class_map, "`old: new` lines, with `null` to drop a class") or {}
    layout.keypoints = setting("kpt_shape", lambda shape: math.prod(map(_count, shape)), "[keypoints, values]") or 0
    layout.help = setting("help", lambda text: text.strip().rstrip("."), "a sentence") or layout.help
    for key, choices in _CHOICES.items():
        allowed = dict(zip(choices, choices, strict=True))
        setattr(layout, key, setting(key, lambda value, allowed=allowed: allowed[folded(value)], " or ".join(choices)))
    if layout.names and layout.nc and layout.nc != len(layout.names):
        problems.append(Problem(file, f"`nc` is {layout.nc} but there are {len(layout.names)} names", "Remove `nc`"))
    keys = {key: "val" for key in ("validation", "valid") if key in settings} | {key: key for key in SPLITS}
    listed = {
        split: paths for key, split in keys.items() if (paths := setting(key, _paths, "a path or a list of paths"))
    }
    base = setting("path", lambda path: _paths([path])[0], "one folder") or ""
    download = setting("download", str.strip, "a URL")
    if problems:
        raise DataError(*problems)

    shipped = file.parent in (CFG / "datasets", _stock_yamls())
    layout.root = _datasets_dir() / base if shipped else _root(file, base, listed)
    needed = [path for split in wanted for path in listed.get(split, [])]
    if download and not any(_resolve(layout.root, path).exists() for path in needed or [""]):
        _download(file, download, layout, shipped)
    if listed:
        layout.splits = {split: [_resolve(layout.root, path) for path in paths] for split, paths in listed.items()}
    elif layout.root.is_dir():
        layout.root = _unwrapped(layout.root)
        _discovered(layout, wanted)
    else:
        raise DataError(Problem(layout.root, "the dataset's folder does not exist", layout.help))
    return layout


def _count(text: str) -> int:
    if not float(text).is_integer() or not 0 < float(text) <= limits.CLASSES:
        raise ValueError(text)
    return int(float(text))


def _names(value: Any) -> list[str]:
    if isinstance(value, dict):
        by_id = {int(key): name for key, name in value.items()}
        value = [by_id[index] for index in range(len(value))]
    if not isinstance(value, list) or not 0 < len(value) <= limits.CLASSES:
        raise TypeError
    names = [class_name(name) for name in value]
    if not all(names) or len(set(names)) < len(names):
        raise ValueError
    return names


def _class_map(value: Any) -> dict[str, str | None]:
    return {class_name(old): None if new in _NULL else class_name(new) for old, new in value.items()}


def _paths(value: Any) -> list[str]:
    if isinstance(value, dict):
        raise TypeError
    paths = [path.strip().replace("\\", "/") for path in ([value] if isinstance(value, str) else value)]
    if any("\0" in path for path in paths):
        raise ValueError
    return [os.path.expanduser(path) for path in paths]


def _root(file: Path, base: str, listed: dict[str, list[str]]) -> Path:
    """A relative `path:` is tried from the YAML's folder, then as Ultralytics does: from here and in `datasets_dir`."""
    if not base or os.path.isabs(base):
        return file.parent / base
    paths = [path for paths in listed.values() for path in paths] or [""]
    for start in (file.parent, Path.cwd()):
        if any(os.path.exists(_resolve(start / base, path)) for path in paths):
            return Path(os.path.abspath(start / base))
    return Path(os.path.abspath(_datasets_dir() / base))


def _resolve(root: Path, path: str) -> Path:
    # Roboflow writes ../train/images for the train/images beside the YAML. That one is tried first, or an export
    # unpacked inside another would be trained on the outer one's photos.
    roboflow = re.fullmatch(r"\.\./(train|valid|test)/images/?", path) and os.path.isdir(root / "train" / "images")
    if roboflow or (path.startswith("../") and not os.path.exists(root / path) and os.path.exists(root / path[3:])):
        path = path[3:]
    return Path(os.path.abspath(root / path))


def _download(file: Path, download: str, layout: Layout, shipped: bool) -> None:
    """Run a YAML's `download:` as Ultralytics does, except that code is run only from YAMLs that were installed."""
    from ultralytics.utils import ROOT
    from ultralytics.utils.downloads import safe_download

    is_url = download.lower().startswith(("http://", "https://"))
    if not is_url and not shipped:
        cause = f"{layout.root} holds no photos, and a `download:` script is run only from an installed YAML"
        raise DataError(Problem(file, cause, "Run the script yourself if you trust it"))
    try:
        if is_url:
            safe_download(url=download, dir=_datasets_dir(), delete=True)
        elif download.startswith("bash "):
            subprocess.run(download.split(), check=True, cwd=ROOT.parent)
        else:
            exec(download, {"yaml": yaml.safe_load(read_text(file, limits.YAML_BYTES)) | {"path": layout.root}})
    except (OSError, subprocess.CalledProcessError) as error:
        remedy = f"Check the network, or put the dataset in {layout.root}"
        raise DataError(Problem(file, f"the dataset could not be fetched ({error})", remedy)) from error
