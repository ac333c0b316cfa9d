"""Fills a model from a related checkpoint, whose layers may sit at other indices."""

from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv, Detect
from ultralytics.utils import LOGGER


def _related(a: nn.Module, b: nn.Module) -> bool:
    """Whether two layers are one kind of block: the same class, or variants of one stock class."""
    shared = set(type(a).__mro__) & set(type(b).__mro__)
    return type(a) is type(b) or any(cls.__module__.startswith("ultralytics.") for cls in shared)


def _matches(source: nn.Module, target: nn.Module) -> dict[str, Tensor]:
    """The source layer's tensors that fit the target layer, by name."""
    if not _related(source, target):
        return {}
    offered, wanted = source.state_dict(), target.state_dict()
    found = {key: value for key, value in offered.items() if key in wanted and value.shape == wanted[key].shape}
    for name, module in target.named_modules():
        prefix = f"{name}." if name else ""
        weight = f"{prefix}conv.weight" if isinstance(module, Conv) else f"{prefix}weight"
        if weight in wanted and weight not in found:  # a bias or a BatchNorm means nothing without its convolution
            found = {key: value for key, value in found.items() if not key.startswith(prefix)}
        elif isinstance(module, Conv) and f"{prefix}conv.bias" in offered and hasattr(module, "bn"):
            bias = offered[f"{prefix}conv.bias"]  # the source is fused: set the BatchNorm to add its bias
            one = torch.ones_like(bias)
            norm = {"weight": one, "bias": bias, "running_mean": 0 * one, "running_var": one - module.bn.eps}
            found |= {f"{prefix}bn.{key}": value for key, value in norm.items()}
    return found


def _align(source: Any, target: Any) -> dict[str, Tensor]:
    """Pair the layers in order so that the most values match, backbone with backbone and neck with neck."""
    ends = [len(model.yaml["backbone"]) for model in (source, target)]
    # best[j]: the values matched, and the pairs that match them, using the source's first j layers
    best: list[tuple[int, list[tuple[int, dict[str, Tensor]]]]] = [(0, [])] * (len(source.model) + 1)
    for i, layer in enumerate(target.model):
        row = best[:1]
        for j, candidate in enumerate(source.model):
            found = _matches(candidate, layer) if (j < ends[0]) == (i < ends[1]) else {}
            paired = (best[j][0] + sum(value.numel() for value in found.values()), [*best[j][1], (i, found)])
            row.append(max(row[j], best[j + 1], paired, key=lambda option: option[0]))
        best = row
    return {f"model.{i}.{key}": value for i, found in best[-1][1] for key, value in found.items()}


@torch.no_grad()
def transfer(source: Any, target: Any, verbose: bool = True) -> set[str]:
    """Copy every corresponding tensor and report the share filled. Returns the names of the tensors copied."""
    state = _align(source, target)
    if isinstance(source.model[-1], Detect) and _related(source.model[-1], target.model[-1]):
        # Rows of the class outputs follow their class names, whatever the order and number of classes.
        head = {f"model.{len(target.model) - 1}.{key}": value for key, value in source.model[-1].state_dict().items()}
        offered = set(head)
        target._remap_cls_by_names(head, source, verbose)
        state = {key: value for key, value in state.items() if key in head or key not in offered}
    target.load_state_dict(state, strict=False)

    sizes = {name: parameter.numel() for name, parameter in target.named_parameters()}
    filled = [name for name in sizes if name in state and ".dfl." not in name]
    share = sum(sizes[name] for name in filled) / sum(sizes.values())
    if share == 1 or len(state) == len(target.state_dict()):
        target.names = dict(source.names) if all(str(k) == v for k, v in target.names.items()) else target.names
    if not filled:
        LOGGER.warning("No layer of the pretrained checkpoint corresponds to one of this model: 0% was filled.")
    elif verbose:
        layers = sorted({int(name.split(".")[1]) for name in filled})
        LOGGER.info(f"Pretrained weights filled {share:.1%} of the parameters, in layers {layers}")
    return set(filled)
