"""Starts a backbone from its published ImageNet weights."""

from typing import Any

import torch
from torch import nn
from ultralytics.utils import LOGGER

from slp_yolo.nn import ShuffleStage, ShuffleStem
from slp_yolo.nn.rivals.backbones import TimmBackbone, timm_features

# torchvision's model for each width of the first stage
SHUFFLENETS = {48: "x0_5", 116: "x1_0", 176: "x1_5", 244: "x2_0"}


def load_imagenet(model: Any) -> bool:
    """Fill a ShuffleNetV2 or timm backbone, and say whether it was. Without the file or a network, it stays random."""
    shuffle = nn.Sequential(*(layer for layer in model.model if isinstance(layer, ShuffleStem | ShuffleStage)))
    if isinstance(model.model[0], TimmBackbone):
        loaded = _load_timm(model.model[0])
    else:
        loaded = len(shuffle) > 1 and _load_shufflenet(shuffle)
    if loaded:
        LOGGER.info("The backbone starts from ImageNet weights")
    return loaded


def _load_timm(backbone: TimmBackbone) -> bool:
    try:
        published = timm_features(backbone.name, pretrained=True).state_dict()
    except (OSError, RuntimeError) as error:
        LOGGER.warning(f"No weights for {backbone.name} could be had ({error}), so the backbone starts from random.")
        return False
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
