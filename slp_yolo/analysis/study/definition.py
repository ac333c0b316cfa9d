"""Read a study's YAML."""

import re
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml

from slp_yolo.analysis.columns import COLUMNS
from slp_yolo.data import limits
from slp_yolo.data.dataset import DataError, Problem
from slp_yolo.data.files import read_text
from slp_yolo.paths import CFG

_CHANGES: dict[str, tuple[Any, str]] = {
    "model": (str, "a model YAML or checkpoint"),
    "replace": (dict, "`block or layer number: new block` lines"),
    "train": (dict, "`argument: value` lines"),
}
_VARIANT = _CHANGES | {
    "backbone": (list, "a list of layer rows"),
    "outputs": (list, "a list of layer numbers"),
    "published": (dict, "`column: number` lines"),
}
_STUDY = _CHANGES | {
    "title": (str, "some words"),
    "seeds": (int, "a number of seeds from 1 up"),
    "columns": (list, "a list of column names"),
    "variants": (dict, "each variant's name, with its changes below it"),
}
DEFAULT_COLUMNS = ("mAP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large", "Parameters")


@dataclass(frozen=True)
class Variant:
    """One row: the study's own changes to the model, and then its."""

    name: str
    line: int
    model: str
    replacements: list[dict[str, Any]]
    backbone: list[Any] | None
    outputs: list[int]
    train: dict[str, Any]
    published: dict[str, float]


@dataclass(frozen=True)
class Study:
    """Gaps are measured from the first variant."""

    file: Path
    title: str
    seeds: int
    columns: list[str]
    train: dict[str, Any]
    train_lines: dict[str, int]
    variants: list[Variant]


class _Settings(dict[str, Any]):
    """A mapping that knows the line of each key."""

    lines: dict[str, int]


class _Loader(yaml.SafeLoader):
    """Keys stay text, so that a variant called `no` or `3` keeps its name, and none may be given twice."""

    def settings(self, node: Any) -> _Settings:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in seen:
                problem = f"{key.value} is given twice" if isinstance(key, yaml.ScalarNode) else "a key is not text"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        self.flatten_mapping(node)
        found = _Settings((key.value, self.construct_object(value, deep=True)) for key, value in node.value)
        found.lines = {key.value: key.start_mark.line + 1 for key, _ in node.value}
        return found


_Loader.add_constructor("tag:yaml.org,2002:map", _Loader.settings)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _loader, node: node.value)
# `yolo` reads 1e-3 and None on its command line, but YAML 1.1 would leave them as text.
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), "+-0123456789")
_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("^None$"), "N")


def shipped() -> dict[str, Path]:
    return {file.stem: file for file in sorted((CFG / "studies").glob("*.yaml"))}


def read_study(name: str) -> Study:
    """From a path, or the name of a shipped study. A local file wins."""
    local = (path for path in (Path(name), Path(f"{name}.yaml")) if path.is_file())
    if (file := next(local, None) or shipped().get(name.removesuffix(".yaml"))) is None:
        raise DataError(Problem(Path(name), "there is no such study", f"Give a YAML, or one of {', '.join(shipped())}"))
    try:
        document = yaml.load(read_text(file, limits.YAML_BYTES), _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = f"invalid YAML ({getattr(error, 'problem', None) or 'not text, or nested too deeply'})"
        raise DataError(Problem(file, cause, "Correct it", f"line {mark.line + 1}" if mark else "")) from error
    study = _checked(file, document, _STUDY, 1)
    if not study.get("variants"):
        raise DataError(Problem(file, "it has no variants", f"Under `variants:`, write {_STUDY['variants'][1]}"))
    if study.get("seeds", 1) < 1:
        raise _fault(file, document, "seeds", "there must be a seed", f"Write {_STUDY['seeds'][1]}")
    columns = study.get("columns") or DEFAULT_COLUMNS
    for column in columns:
        _check_column(file, document, "columns", column)
    variants = [_variant(file, study, key) for key in study["variants"]]
    title, seeds, train = study.get("title", file.stem), study.get("seeds", 3), study.get("train", {})
    return Study(file, title, seeds, list(dict.fromkeys(columns)), dict(train), train and train.lines, variants)


def _fault(file: Path, settings: _Settings, key: str, cause: str, remedy: str) -> DataError:
    return DataError(Problem(file, cause, remedy, f"line {settings.lines[key]}"))


def _check_column(file: Path, settings: _Settings, key: str, column: Any) -> None:
    if not isinstance(column, str) or column not in COLUMNS:
        raise _fault(file, settings, key, f"there is no column {column}", f"Choose from {', '.join(COLUMNS)}")


def _checked(file: Path, settings: Any, forms: dict[str, tuple[Any, str]], line: int) -> dict[str, Any]:
    """The settings that have a value, once every key is known and has its form."""
    if not isinstance(settings, _Settings):
        raise DataError(Problem(file, "`key: value` settings are expected", f"Use {', '.join(forms)}", f"line {line}"))
    for key, value in settings.items():
        if key not in forms:
            near = get_close_matches(key.lower(), forms, 1)
            remedy = f"Write `{near[0]}:`" if near else f"Use {', '.join(forms)}; training arguments go under `train:`"
            raise _fault(file, settings, key, f"`{key}:` is not a setting here", remedy)
        if value is not None and (not isinstance(value, forms[key][0]) or isinstance(value, bool)):
            raise _fault(file, settings, key, f"the value of `{key}:` cannot be used", f"Write {forms[key][1]}")
    return {key: value for key, value in settings.items() if value is not None}


def _variant(file: Path, study: dict[str, Any], name: str) -> Variant:
    given, line = study["variants"][name], study["variants"].lines[name]
    own = {} if given is None else _checked(file, given, _VARIANT, line)
    if not (model := own.get("model") or study.get("model")):
        raise _fault(file, study["variants"], name, f"{name} has no model", "Add `model:` to it, or to the study")
    if ("backbone" in own) != ("outputs" in own):
        raise _fault(file, study["variants"], name, "`backbone:` and `outputs:` go together", "Give both")
    published = own.get("published", {})
    for column, value in published.items():
        _check_column(file, published, column, column)
        if type(value) not in (int, float):
            raise _fault(file, published, column, f"{value} is not a number", "Write it like 40.8")
    # The study's replacements speak of the study's model.
    replacements = [own.get("replace", {})] if "model" in own else [study.get("replace", {}), own.get("replace", {})]
    backbone, outputs = own.get("backbone"), own.get("outputs", [])
    return Variant(name, line, model, replacements, backbone, outputs, dict(own.get("train", {})), dict(published))
