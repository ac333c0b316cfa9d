"""The weights that a run starts from."""

from typing import Any

import torch
from ultralytics.nn.tasks import DetectionModel

from slp_yolo.engine.imagenet import load_imagenet
from slp_yolo.engine.model import SLPModel
from slp_yolo.engine.transfer import transfer
from slp_yolo.nn.registry import names_our_blocks


@torch.no_grad()
def _start_boxes_small(head: Any, slope: float) -> None:
    """Equal logits make every first box 15 cells wide, which overlaps no small fruit enough to learn from."""
    if slope and head.reg_max > 1:
        for branch in (*head.cv2, *getattr(head, "one2one_cv2", ())):
            branch[-1].bias.copy_(-slope * torch.arange(head.reg_max).repeat(4))


def starting_model(config: dict[str, Any], names: dict[int, str], weights: Any, args: Any, verbose: bool) -> Any:
    """A new model, filled from `weights` and then ImageNet. Its `inherited` names the parameters that were filled."""
    ours = names_our_blocks(config)
    model = (SLPModel if ours else DetectionModel)(config, nc=len(names), verbose=verbose)
    if args.cls_remap:
        model.names = names
    _start_boxes_small(model.model[-1], args.box_prior)
    fresh = {name: parameter.detach().clone() for name, parameter in model.named_parameters()}

    def filled() -> list[str]:
        return [name for name, value in model.named_parameters() if not torch.equal(value, fresh.get(name, value + 1))]

    if weights is not None and not ours and [type(m) for m in weights.model] == [type(m) for m in model.model]:
        model.load(weights)  # which also adopts a COCO head's wider class branch
    elif weights is not None:
        transfer(weights, model)
    if args.pretrained is not False and not any(name.startswith("model.0.") for name in filled()):
        load_imagenet(model)
    model.inherited = filled()
    return model


def slow_down(optimizer: torch.optim.Optimizer, parameters: set[torch.Tensor], factor: float) -> None:
    """Move `parameters` into groups of their own, whose rate is `factor` times that of the others."""
    for group in list(optimizer.param_groups):
        if factor != 1 and (moved := [p for p in group["params"] if p in parameters]):
            group["params"] = [p for p in group["params"] if p not in parameters]
            optimizer.add_param_group(group | {"params": moved, "lr": group["lr"] * factor})
