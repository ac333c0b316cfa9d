"""Read a dataset in any supported layout and format, and report everything that is wrong with it at once."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from slp_yolo.data import limits
from slp_yolo.data.boxes import same_boxes, settle
from slp_yolo.data.classes import ClassTable, position
from slp_yolo.data.dataset import SPLITS, DataError, Dataset, Note, Photo, Problem, some
from slp_yolo.data.facts import photo_facts
from slp_yolo.data.files import folded
from slp_yolo.data.formats.labels import Labels
from slp_yolo.data.layout import Layout, find_layout
from slp_yolo.data.pairing import Paired, Pairing

UNLABELLED_SHARE = 0.1  # Ultralytics advises up to this share of background photos; more looks like unfinished work

BACKGROUND = "Photos without a label file are used as background"
SKIPPED = "Photos without a label file are left out"
ORPHANS = "Labels without a photo are not used"
NO_TEST = "The test split is not used, because its photos or all of its labels are absent"
NAMELESS = "There is no YAML or `classes.txt`, so the classes are called class_0, class_1 and so on"
UNUSED = "Photos outside the train, val and test folders are not used"


def _log(note: Note) -> None:
    from ultralytics.utils import LOGGER

    LOGGER.warning(str(note))


def load_dataset(data: str | Path, splits: Sequence[str] = SPLITS, report: Callable[[Note], None] = _log) -> Dataset:
    """The asked-for splits of a dataset YAML, folder, COCO file or archive. Reports each decision taken on the way."""
    dataset, problems = read_dataset(data, splits)
    if problems:
        raise DataError(*problems)
    if not dataset.splits:
        dataset.split(splits[0])
    for note in dataset.notes:
        report(note)
    return dataset


def read_dataset(data: str | Path, splits: Sequence[str] = SPLITS) -> tuple[Dataset, list[Problem]]:
    """All that can be read of a dataset, and the problems in the rest. Raises DataError if nothing can be."""
    if not splits or not set(splits) <= set(SPLITS):
        raise DataError(f"Splits are named {', '.join(SPLITS)}, not {some(list(splits))}.")
    layout = find_layout(data, splits)
    pairing = Pairing(layout.root, layout.format, layout.keypoints)
    paired = {split: _pair(layout, pairing, split) for split in SPLITS if split in splits and split in layout.splits}
    notes: dict[str, list[Path]] = defaultdict(list, {UNUSED: layout.unused})
    # Roboflow names a test folder even when the export has none, and contests withhold the test labels.
    if "test" in paired and len(paired) > 1 and _withheld(layout, paired["test"]):
        notes[NO_TEST] = layout.splits["test"]
        del paired["test"]
    facts, problems = photo_facts(path for found in paired.values() for path in found.photos)
    for split, found in paired.items():
        problems += found.problems + _too_many_unlabelled(layout, split, found)
    try:
        table = _class_table(layout, pairing, paired, problems)
    except DataError as error:
        unread = [problem for labels in _all_labels(paired) for problem in labels.problems]
        raise DataError(*dict.fromkeys(problems + unread + error.problems)) from None
    if not table.names:  # which is only worth saying when unreadable labels are not the reason
        problems += [problem for labels in _all_labels(paired) for problem in labels.problems]
        empty = Problem(layout.source, "there is no class to detect", "Label some boxes, and keep their class")
        raise DataError(*dict.fromkeys(problems or [empty]))

    def note(text: str, file: Path) -> None:
        notes[text].append(file)

    dataset = Dataset(layout.source, table.names, {}, mapped=bool(layout.class_map))
    if table.label_names[0] == "class_0" and not (layout.names or layout.nc):
        note(NAMELESS, layout.source)
    dataset.folders = [source for sources in layout.splits.values() for source in sources if source.is_dir()]
    for split, found in paired.items():
        notes[ORPHANS] += found.orphans
        photos: list[Photo] = []
        for path, files in found.photos.items():
            if not files:
                note(SKIPPED if layout.unlabelled == "skip" else BACKGROUND, path)
            if path in facts and (files or layout.unlabelled != "skip"):
                first, *others = files or [Labels(path, in_pixels=False)]
                photos.append(settle(path, facts[path], first, table, layout.boxes_on, note))
                for other in others:
                    if not same_boxes(photos[-1], settle(path, facts[path], other, table, layout.boxes_on, _unsaid)):
                        remedy = "Remove one, or choose with `format:` in the dataset YAML"
                        other.fault(f"it disagrees with {first.file} about {path.name}", remedy)
            problems += [problem for labels in files for problem in labels.problems]
        if photos:
            dataset.splits[split] = photos
    dataset.notes = [Note(text, tuple(files)) for text, files in notes.items() if files]
    return dataset, list(dict.fromkeys(problems))


def _unsaid(_text: str, _file: Path) -> None:
    """A second copy of a photo's labels is only compared, so what is decided about it does not matter."""


def _pair(layout: Layout, pairing: Pairing, split: str) -> Paired:
    whole = Paired()
    for source in layout.splits[split]:
        try:
            if not source.exists():
                raise DataError(Problem(source, f"the {split} photos are not there", layout.help))
            part = pairing.pair(source, split)
        except DataError as error:
            whole.problems += error.problems
            continue
        whole.photos |= part.photos
        whole.orphans += part.orphans
        whole.names += part.names
        whole.problems += part.problems
    return whole


def _withheld(layout: Layout, test: Paired) -> bool:
    if test.photos:
        return not (any(test.photos.values()) or test.problems or layout.unlabelled == "background")
    sources = [source for source in layout.splits["test"] if source.suffix.lower() != ".json" or not source.exists()]
    return all(problem.file in sources for problem in test.problems)


def _too_many_unlabelled(layout: Layout, split: str, found: Paired) -> list[Problem]:
    bare = [path for path, files in found.photos.items() if not files]
    if layout.unlabelled or len(bare) <= UNLABELLED_SHARE * len(found.photos):
        return []
    cause = f"{len(bare)} of {len(found.photos)} {split} photos have no labels ({some([path.name for path in bare])})"
    remedy = (
        "Put each label file beside its photo or in a `labels` folder beside `images`, "
        "or set `unlabelled: background` or `unlabelled: skip` in the dataset YAML"
    )
    return [Problem(bare[0].parent, cause, remedy)]


def _all_labels(paired: dict[str, Paired]) -> list[Labels]:
    return [labels for found in paired.values() for files in found.photos.values() for labels in files]


def _class_table(layout: Layout, pairing: Pairing, paired: dict[str, Paired], problems: list[Problem]) -> ClassTable:
    """Names come from the YAML; else from `classes.txt` or COCO's categories; else from the labels of every split."""
    if layout.names is None:  # the list must not depend on which splits were asked for
        paired = {split: paired.get(split) or _pair(layout, pairing, split) for split in layout.splits}
    everything = _all_labels(paired)
    kinds = {mark.kind for labels in everything for mark in labels.marks}
    words = sorted(kind for kind in kinds if isinstance(kind, str))
    numbered = {labels.file.parent for labels in everything if not labels.in_pixels}
    lists = dict(found for folder in sorted(numbered) if (found := pairing.class_list(folder)))
    names = layout.names or max(lists.values(), key=len, default=[])
    for file, listed in lists.items():
        # The YAML may spell a class its own way, but one name under two numbers means that boxes would swap class.
        moved = [name for index, name in enumerate(listed) if position(name, names) not in (None, index)]
        if moved or (layout.names is None and list(map(folded, listed)) != list(map(folded, names[: len(listed)]))):
            cause = f"it numbers the classes {some(listed, 10)}, but the dataset numbers them {some(names, 10)}"
            problems.append(Problem(file, cause, "Use one order everywhere: the one that the labels were drawn with"))
    if layout.names is None:
        if not names and not words:
            numbers = [kind if kind < limits.CLASSES else 0 for kind in kinds if isinstance(kind, int)]
            names = [f"class_{index}" for index in range(layout.nc or max(numbers, default=-1) + 1)]
        elif not names and len(words) < len(kinds):
            cause = "some labels give classes by number and others by name"
            raise DataError(Problem(layout.source, cause, "List the classes under `names:` in a dataset YAML"))
        elif not names and (listed_at_root := pairing.class_list(layout.root)):
            names = listed_at_root[1]
        spellings = {folded(name): name for name in reversed(words)}
        declared = list(dict.fromkeys(names + [name for found in paired.values() for name in found.names]))
        known = set(map(folded, declared))
        names = declared + [spellings[key] for key in sorted(spellings) if key not in known]
    if len(names) > limits.CLASSES:
        raise DataError(Problem(layout.source, f"there are over {limits.CLASSES} classes", "Check the labels"))
    return ClassTable(layout.source, names, layout.class_map, by_name=bool(words and layout.names))
