"""From a study to its runs. A run's folder is named by its digest, so studies share the runs that they agree on."""

import json
import logging
from copy import deepcopy
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ultralytics.cfg import get_cfg
from ultralytics.nn.tasks import load_checkpoint, yaml_model_load
from ultralytics.utils import DEFAULT_CFG_DICT, YAML, remove_colorstr
from ultralytics.utils.checks import check_yaml
from ultralytics.utils.downloads import attempt_download_asset

from slp_yolo.analysis.detector import quietly
from slp_yolo.analysis.study.changes import changed
from slp_yolo.analysis.study.definition import Study, Variant
from slp_yolo.analysis.study.identity import data_digest, digest, file_digests
from slp_yolo.data.batches import select
from slp_yolo.data.dataset import DataError, Dataset
from slp_yolo.data.leaks import drop_leaks
from slp_yolo.engine import arguments
from slp_yolo.engine.imagenet import load_imagenet
from slp_yolo.engine.model import SLPModel
from slp_yolo.engine.recipe import refuse_unsupported, with_recipe
from slp_yolo.nn.registry import names_our_blocks
from slp_yolo.paths import packaged, replacing

# Arguments that the study sets for each run, and those that leave a run's result as it is.
OWNED = frozenset("model data task mode seed device split project name save_dir exist_ok resume save".split())  # noqa: SIM905
HARMLESS = frozenset({"workers", "threads", "cache", "plots", "verbose", "save_period"})


@dataclass(frozen=True)
class Job:
    """What a worker is told: one variant with one seed."""

    folder: str
    config: dict[str, Any]
    args: dict[str, Any]
    data_digest: str
    split: str  # the one to score

    @property
    def scores_file(self) -> Path:
        return Path(self.folder, f"scores-{self.split}.json")


@dataclass
class Row:
    """A variant's runs, one a seed, or the reason that it has none."""

    variant: Variant
    jobs: list[Job] = field(default_factory=list)
    start: str = ""  # the weights that training starts from
    settled: dict[str, Any] = field(default_factory=dict)  # every argument, once the recipe has filled it in
    failure: str = ""


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(content, indent=1), encoding="utf-8")


def is_rtdetr(config: dict[str, Any]) -> bool:
    return config["head"][-1][2] == "RTDETRDecoder"


def one_line(error: BaseException) -> str:
    """An error as a table can hold it."""
    words = " ".join(remove_colorstr(str(error)).split())
    return (words if isinstance(error, ValueError | OSError | ImportError) else f"{type(error).__name__}: {words}")[
        :400
    ]


def _beside(study: Study, name: str) -> str:
    """A file that a study names is looked for beside it first."""
    return str(path.absolute()) if (path := study.file.parent / name).is_file() else name


def _expanded(study: Study, args: dict[str, Any]) -> dict[str, Any]:
    """With a `cfg=` file's arguments in its place, and with none that the study sets itself."""
    if owned := sorted(OWNED & args.keys()):
        raise ValueError(f"{owned[0]}= is set by the study. See `slp-yolo study --help` for its options.")
    recipe = YAML.load(check_yaml(_beside(study, str(args["cfg"])))) if args.get("cfg") else {}
    merged = {name: value for name, value in recipe.items() if name not in OWNED} | args
    merged.pop("cfg", None)
    try:
        get_cfg(overrides=merged)
    except SyntaxError as error:  # after its first line comes the whole of `yolo help`
        raise ValueError(str(error).strip().splitlines()[0]) from error
    arguments.check_values(merged)
    return merged


def _weights(study: Study, name: str) -> Path:
    try:
        found = packaged(name := _beside(study, name)) or Path(attempt_download_asset(name))
    except OSError:
        found = Path(name)
    if not found.is_file():
        raise ValueError(f"{name} is not there and cannot be downloaded. To start from random, add pretrained=False.")
    return found.absolute()


def model_and_arguments(study: Study, variant: Variant, typed: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A variant's own arguments win over those `typed`, which win over the study's. `pretrained=False` always wins."""
    args = _expanded(study, study.train) | typed | _expanded(study, variant.train)
    if variant.model.lower().endswith(".pt"):
        args = {"pretrained": variant.model} | args
        base = load_checkpoint(_weights(study, variant.model))[0].yaml
    else:
        base = yaml_model_load(_beside(study, variant.model))
    if typed.get("pretrained") is False:
        args["pretrained"] = False
    return changed(base, variant), args


def _start(study: Study, config: dict[str, Any], args: dict[str, Any]) -> tuple[str, Any]:
    """Settle `pretrained` now, so that no run falls back to random unseen. Returns its name and its identity."""
    wanted = args.get("pretrained", True)
    if isinstance(wanted, str):
        args["pretrained"] = str(file := _weights(study, wanted))
        return file.name, file_digests([file])[str(file)]
    args["pretrained"] = bool(
        wanted and names_our_blocks(config) and load_imagenet(SLPModel(deepcopy(config), verbose=False))
    )
    return "ImageNet" if args["pretrained"] else "random", args["pretrained"]


def _teacher(study: Study, args: dict[str, Any]) -> Any:
    """Settle `distill_model`. A detector's identity is its content, so that a retrained teacher is a new run."""
    if not str(args.get("distill_model")).lower().endswith(".pt"):
        return args.get("distill_model")
    args["distill_model"] = str(file := _weights(study, args["distill_model"]))
    return file_digests([file])[str(file)]


def _settled(config: dict[str, Any], args: dict[str, Any], dataset: Dataset) -> dict[str, Any]:
    if is_rtdetr(config):  # it has Ultralytics' trainer and recipe
        return DEFAULT_CFG_DICT | {name: value for name, value in args.items() if name not in arguments.NAMES}
    settled = with_recipe(args, config, len(select(dataset.split("train"), get_cfg(overrides=args), "train")))
    refuse_unsupported(settled)
    return settled


def plan(study: Study, dataset: Dataset, typed: dict[str, Any], split: str, folder: Path) -> list[Row]:
    """A fault in what all variants share is raised. One in a single variant becomes its `failure`."""
    place = ""
    try:
        for name, value in study.train.items():
            place = f"{study.file}, line {study.train_lines[name]}: "
            _expanded(study, {name: value})
        place = ""
        typed = _expanded(study, typed)
    except (ValueError, TypeError, OSError) as error:
        raise DataError(place + one_line(error).removeprefix("TypeError: ")) from error
    data, rows = data_digest(dataset), [Row(variant) for variant in study.variants]
    kept = drop_leaks(dataset)  # as each run will
    versions = [version(package) for package in ("slp-yolo", "ultralytics")]
    for row in rows:
        try:
            with quietly(logging.WARNING):
                config, args = model_and_arguments(study, row.variant, typed)
                config["nc"] = len(dataset.names)
                row.start, weights = _start(study, config, args)
                teacher = _teacher(study, args)
                row.settled = _settled(config, args, kept)
        except Exception as error:  # a user's layer table can fail in any way
            row.failure = f"{study.file.name}, line {row.variant.line}: {one_line(error)}"
            continue
        decisive = {name: value for name, value in row.settled.items() if name not in HARMLESS}
        decisive |= {"pretrained": weights, "distill_model": teacher}
        for seed in range(study.seeds):
            run = folder.absolute() / digest([config, decisive, seed, data, versions])
            row.jobs.append(Job(str(run), config, args | {"seed": seed, "data": str(dataset.source)}, data, split))
    return rows
