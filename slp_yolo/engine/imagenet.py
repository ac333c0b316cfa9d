"""Starts a backbone from its published ImageNet weights."""

from itertools import takewhile
from typing import Any

import torch
from torch import nn
from ultralytics.utils import LOGGER

from slp_yolo.nn import UIB, ReLUConv, ShuffleStage, ShuffleStem
from slp_yolo.nn.rivals.backbones import TimmBackbone, timm_features

# torchvision's model for each width of the first stage
SHUFFLENETS = {48: "x0_5", 116: "x1_0", 176: "x1_5", 244: "x2_0"}
MOBILENET = "mobilenetv4_conv_small.e2400_r224_in1k"


def load_imagenet(model: Any) -> bool:
    """Fill a ShuffleNetV2, MobileNetV4 or timm backbone, and say whether it was. Offline, it may stay random."""
    shuffle = nn.Sequential(*(layer for layer in model.model if isinstance(layer, ShuffleStem | ShuffleStage)))
    if isinstance(model.model[0], TimmBackbone):
        loaded = _load_timm(model.model[0])
    elif isinstance(model.model[0], ReLUConv) and any(isinstance(m, UIB) for m in model.modules()):
        loaded = _load_mobilenet(model.model[: len(model.yaml["backbone"])])
    else:
        loaded = len(shuffle) > 1 and _load_shufflenet(shuffle)
    if loaded:
        LOGGER.info("The backbone starts from ImageNet weights")
    return loaded


def _published(name: str) -> Any:
    try:
        return timm_features(name, pretrained=True)
    except (OSError, RuntimeError) as error:
        LOGGER.warning(f"No weights for {name} could be had ({error}), so the backbone starts from random.")
        return None


@torch.no_grad()
def _load_mobilenet(backbone: nn.Sequential) -> bool:
    """Fills units from the first on, for as long as they have the published shapes."""
    if (source := _published(MOBILENET)) is None:
        return False
    ours, theirs = (
        [m for m in net.modules() if isinstance(m, nn.Conv2d | nn.BatchNorm2d)] for net in (backbone, source)
    )
    pairs = list(takewhile(lambda pair: pair[0].weight.shape == pair[1].weight.shape, zip(ours, theirs, strict=False)))
    if not pairs:
        LOGGER.warning("No ImageNet weights exist for a MobileNetV4 of this shape, so the backbone starts from random.")
        return False
    for unit, published in pairs:
        unit.load_state_dict(published.state_dict())
    # The first unit takes over the normalisation that the weights expect. That is exact away from the padded edge.
    mean, std = (torch.tensor(source.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    conv, norm = ours[:2]
    conv.weight /= std
    norm.get_buffer("running_mean").add_((conv.weight * mean).sum((1, 2, 3)))
    return True


def _load_timm(backbone: TimmBackbone) -> bool:
    if (source := _published(backbone.name)) is None:
        return False
    published = source.state_dict()
    # Tensors whose shape depends on our options, such as attention biases on the input size, keep their start.
    wanted = backbone.body.state_dict()
    fitting = {name: value for name, value in published.items() if name in wanted and wanted[name].shape == value.shape}
    backbone.body.load_state_dict(fitting, strict=False)
    return True


def _load_shufflenet(backbone: nn.Sequential) -> bool:
    from torchvision.models import get_model_weights

    wanted = backbone.state_dict()
    width = 2 * len(backbone.get_parameter("1.0.branch2.0.conv.weight"))
    if width in SHUFFLENETS:
        url = get_model_weights(f"shufflenet_v2_{SHUFFLENETS[width]}")["IMAGENET1K_V1"].url
        try:
            published = torch.hub.load_state_dict_from_url(url, check_hash=True, weights_only=True)
        except OSError as error:
            LOGGER.warning(
                f"ImageNet weights could not be downloaded ({error}), so the backbone starts from random. "
                f"To use them offline, put {url} in {torch.hub.get_dir()}/checkpoints."
            )
            return False
        # Both list the same tensors in the same order; only some published files count batches.
        names = [name for name in wanted if "num_batches" not in name]
        values = [v for k, v in published.items() if "num_batches" not in k and not k.startswith(("conv5", "fc"))]
        if [wanted[name].shape for name in names] == [value.shape for value in values]:
            backbone.load_state_dict(dict(zip(names, values, strict=True)), strict=False)
            return True
    LOGGER.warning("No ImageNet weights exist for a ShuffleNetV2 of this shape, so the backbone starts from random.")
    return False
