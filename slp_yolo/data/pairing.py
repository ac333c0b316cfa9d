"""List the photos of a split, and find the labels of each one wherever the usual tools put them."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from slp_yolo.data import limits
from slp_yolo.data.dataset import DataError, Problem, some
from slp_yolo.data.files import entries, folded, read_lines, subfolders, walk
from slp_yolo.data.formats import coco, labelme, voc, yolo
from slp_yolo.data.formats.labels import Labels
from slp_yolo.data.photos import PHOTO_SUFFIXES

FORMATS = ("yolo", "voc", "coco", "labelme")
PHOTO_FOLDERS = ("images", "jpegimages", "image", "imgs", "img", "photos")
COCO_FOLDERS = ("annotations", "labels")
_LABEL_FOLDERS = ("labels", "annotations", "label", "annotation", "xml", "xmls", "json", "jsons")
_SUFFIXES = {".txt": "yolo", ".xml": "voc", ".json": "labelme"}
_SPLIT_WORDS = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val"}
_SPLIT_WORDS |= {"test": "test", "testing": "test"}


def split_named(name: str) -> str | None:
    """The split that a name such as `valid`, `train2017` or `instances_test` stands for."""
    match = re.fullmatch(r"(?:[a-z]+[_.-])?([a-z]+)(?:\d{4}|[_ -]?set)?(?:\.coco)?", name.lower())
    return _SPLIT_WORDS.get(match[1]) if match else None


def is_photo(name: str) -> bool:
    """Whether a file has a photo's suffix."""
    return os.path.splitext(name)[1].lower() in PHOTO_SUFFIXES


def _mirrors(folder: Path) -> list[Path]:
    """The folders that stand to `labels` or `Annotations` as this one stands to the nearest `images`."""
    above = next((path for path in (folder, *folder.parents) if path.name.lower() in PHOTO_FOLDERS), None)
    if above is None:
        return []
    beside = subfolders(above.parent)
    mirrors = (beside[name] / folder.relative_to(above) for name in _LABEL_FOLDERS if name in beside)
    return [mirror for mirror in mirrors if mirror.is_dir()]


@dataclass
class Paired:
    """The photos of one source, each with every label file that it has: none, one or, rarely, several."""

    photos: dict[Path, list[Labels]] = field(default_factory=dict)
    orphans: list[Path] = field(default_factory=list)  # labels without a photo
    names: list[str] = field(default_factory=list)  # COCO's categories
    problems: list[Problem] = field(default_factory=list)


class Pairing:
    """Finds photos and labels for one dataset, listing each folder and parsing each COCO file once."""

    def __init__(self, root: Path, only: str | None, keypoints: int) -> None:
        self.root, self.only, self.keypoints = root, only, keypoints
        self._listings: dict[Path, dict[str, list[str]]] = {}
        self._label_folders: dict[Path, list[Path]] = {}
        self._class_lists: dict[Path, tuple[Path, list[str]] | None] = {}
        self._coco: dict[Path, coco.Coco | None] = {}

    def pair(self, source: Path, split: str) -> Paired:
        """Read a folder, a list of photos, a COCO file or one photo."""
        paired = Paired()
        if source.is_dir():
            photos = [path for path in walk(source) if is_photo(path.name)]
        elif source.suffix.lower() == ".json":
            return self._from_coco(source, split)
        else:
            photos = [source] if is_photo(source.name) else self._listed(source, paired)
        if not photos and not paired.problems:
            raise DataError(Problem(source, "it holds no photos", f"Use any of {' '.join(sorted(PHOTO_SUFFIXES))}"))
        owners: dict[Path, Path] = {}
        for photo in photos:
            files = self._label_files(photo)
            paired.photos[photo] = [self._read(file) for file in files]
            for file in files:
                if owners.setdefault(file, photo) != photo:
                    cause = f"it could label {owners[file].name} or {photo.name}"
                    paired.problems.append(Problem(file, cause, "Give each photo a name of its own"))
        if not owners and self.only in (None, "coco"):
            self._add_coco(paired, source, split)
        elif source.is_dir():
            paired.orphans = self._orphans(owners, {photo.parent for photo in photos})
        return paired

    def class_list(self, folder: Path) -> tuple[Path, list[str]] | None:
        """The nearest `classes.txt` at or above a folder of labels, within the dataset."""
        if folder not in self._class_lists:
            present = {name.lower(): name for names in self._listing(folder).values() for name in names}
            file = next((folder / present[name] for name in yolo.CLASS_LISTS if name in present), None)
            if file:
                self._class_lists[folder] = file, yolo.class_list(file)
            else:
                self._class_lists[folder] = self.class_list(folder.parent) if self.root in folder.parents else None
        return self._class_lists[folder]

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        """File names by folded stem."""
        if folder not in self._listings:
            listing = self._listings[folder] = defaultdict(list)
            for entry in entries(folder) if os.path.isdir(folder) else []:
                if not entry.is_dir():
                    listing[folded(os.path.splitext(entry.name)[0])].append(entry.name)
        return self._listings[folder]

    def _folders_for(self, folder: Path) -> list[Path]:
        """Where the labels of a folder's photos may be: its mirror beside `images`, itself, or a folder inside."""
        if folder not in self._label_folders:
            found = _mirrors(folder) or _mirrors(folder.resolve())
            inside = subfolders(folder) if folder.is_dir() else {}
            self._label_folders[folder] = [*found, folder, *(inside[name] for name in _LABEL_FOLDERS if name in inside)]
        return self._label_folders[folder]

    def _label_files(self, photo: Path) -> list[Path]:
        files = []
        for folder in self._folders_for(photo.parent):
            listing = self._listing(folder)
            names = listing.get(folded(photo.stem), []) + listing.get(folded(photo.name), [])  # a.txt or a.jpg.txt
            names = [name for name in names if self._is_label(name)]
            if len(names) > 1:  # on a file system where a.txt and A.txt are two files
                names = [name for name in names if os.path.splitext(name)[0] == photo.stem] or names
            files += [folder / name for name in names]
        return files

    def _is_label(self, name: str) -> bool:
        kind = _SUFFIXES.get(os.path.splitext(name)[1].lower())
        return kind is not None and self.only in (None, kind) and name.lower() not in yolo.CLASS_LISTS

    def _read(self, file: Path) -> Labels:
        suffix = file.suffix.lower()
        try:
            if suffix == ".txt":
                return yolo.read(file, self.keypoints)
            return voc.read(file) if suffix == ".xml" else labelme.read(file)
        except DataError as error:
            return Labels(file, in_pixels=False, problems=error.problems)

    def _orphans(self, used: dict[Path, Path], photo_folders: set[Path]) -> list[Path]:
        suffixes = {file.suffix.lower() for file in used}
        folders = dict.fromkeys(folder for photos in sorted(photo_folders) for folder in self._folders_for(photos))
        files = (folder / name for folder in folders for names in self._listing(folder).values() for name in names)
        return [
            file
            for file in files
            if file not in used
            and file.suffix.lower() in suffixes
            and self._is_label(file.name)
            and not (file.name.lower().startswith("readme") or split_named(file.stem))
        ]

    def _listed(self, file: Path, paired: Paired) -> list[Path]:
        """The photos in a text file: paths, as Ultralytics lists them, or bare ids, as VOC does."""
        starts = list(dict.fromkeys([file.parent, self.root, *file.parents[1:3]]))
        folders = [path for start in starts for name, path in subfolders(start).items() if name in PHOTO_FOLDERS]
        photos = []
        for line, text in read_lines(file, limits.LIST_BYTES):
            text = text.strip('"').replace("\\", "/")
            if is_photo(text):
                paths = (start / text for start in (*starts, *folders, Path.cwd()))
                found = next(([Path(os.path.abspath(path))] for path in paths if os.path.isfile(path)), [])
            else:
                named = ([folder / name for name in self._listing(folder).get(folded(text), [])] for folder in folders)
                found = [path for paths in named for path in paths if is_photo(path.name)]
            if not found and not text.startswith("#"):
                cause = f"there is no photo {text[:200]!r}"
                paired.problems.append(Problem(file, cause, "Correct the line, or remove it", f"line {line}"))
            if len(paired.problems) == limits.PROBLEMS_PER_FILE:
                paired.problems.append(Problem(file, "the rest of the list was not read", "Correct these lines first"))
                break
            photos += found
        return list(dict.fromkeys(photos))

    def _read_coco(self, file: Path) -> coco.Coco | None:
        if file not in self._coco:
            self._coco[file] = coco.read(file)
        return self._coco[file]

    def _from_coco(self, file: Path, split: str) -> Paired:
        """The photos that a COCO file lists."""
        document = self._read_coco(file)
        if document is None:
            raise DataError(Problem(file, "it is not a COCO file", "Give the folder that holds the photos"))
        starts = list(dict.fromkeys([file.parent, self.root]))
        starts += [file.parents[1]] if file.parent.name.lower() in COCO_FOLDERS else []
        starts += [path for start in starts for name, path in subfolders(start).items() if name in PHOTO_FOLDERS]
        own = split_named(file.stem) or split
        starts = [
            path for start in starts for path in subfolders(start).values() if split_named(path.name) == own
        ] + starts
        paired = Paired(names=document.names, problems=list(document.problems))
        for name, labels in document.photos.items():
            paths = (start / form for form in (name, name.rpartition("/")[2]) for start in starts)
            if photo := next((path for path in paths if os.path.isfile(path)), None):
                paired.photos.setdefault(Path(os.path.abspath(photo)), []).append(labels)
            else:
                paired.orphans.append(file / name.lstrip("/"))
        if not paired.photos:
            cause = f"none of its photos was found ({some(list(document.photos))})"
            paired.problems.append(Problem(file, cause, "Put them beside it, or in an `images` folder"))
        paired.photos = dict(sorted(paired.photos.items()))
        return paired

    def _add_coco(self, paired: Paired, source: Path, split: str) -> None:
        """Give a source's photos the labels in the nearest COCO files that are not named for another split."""
        start = source if source.is_dir() else source.parent
        above = [folder for folder in start.parents if folder == self.root or self.root in folder.parents]
        above = above or ([start.parent] if start.name.lower() in PHOTO_FOLDERS else [])
        own = split_named(source.stem) or split_named(start.parent.name)
        by_name = defaultdict(list)
        for photo in paired.photos:
            by_name[folded(photo.name)].append(photo)
        levels = [sorted({start, *(photo.parent for photo in paired.photos)}), *([folder] for folder in above)]
        for level in levels:
            inner = [path for folder in level for name, path in subfolders(folder).items() if name in COCO_FOLDERS]
            listed = (
                folder / name for folder in level + inner for names in self._listing(folder).values() for name in names
            )
            files = [file for file in listed if file.suffix.lower() == ".json"]
            files = [file for file in files if not file.name.startswith(("captions_", "person_keypoints_"))]
            named = [file for file in files if split_named(file.stem) == (own or split)]
            for file in named or [file for file in files if not (own and split_named(file.stem))]:
                if document := self._read_coco(file):
                    self._attach(paired, file, document, by_name, whole=bool(named) or level is levels[0])
            if any(paired.photos.values()):
                return

    def _attach(
        self, paired: Paired, file: Path, document: coco.Coco, by_name: dict[str, list[Path]], whole: bool
    ) -> None:
        """`whole` says that the file describes this source alone, so that a photo which it lists should be here."""
        paired.names += [name for name in document.names if name not in paired.names]
        paired.problems += document.problems
        for name, labels in document.photos.items():
            matches = by_name.get(folded(name.rpartition("/")[2]), [])
            tail = "/" + folded(re.sub(r"^(\.{0,2}/)+", "", name))
            exact = [photo for photo in matches if folded(photo.as_posix()).endswith(tail)]
            matches = [photo for photo in exact if photo == file.parent / name] or exact or matches
            if len(matches) > 1:
                cause = f"{name} could be {some(matches)}"
                paired.problems.append(Problem(file, cause, "Put the photo's folder in its `file_name`"))
            elif matches and (exact or whole or not os.path.isfile(self.root / name)):
                paired.photos[matches[0]].append(labels)
            elif whole:
                paired.orphans.append(file / name.lstrip("/"))
