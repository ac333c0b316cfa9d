"""Starts a backbone from its published ImageNet weights."""

from typing import Any

import torch
from torch import nn
from ultralytics.utils import LOGGER

from slp_yolo.nn import ShuffleStage, ShuffleStem

# torchvision's model for each width of the first stage
SHUFFLENETS = {48: "x0_5", 116: "x1_0", 176: "x1_5", 244: "x2_0"}


def load_imagenet(model: Any) -> None:
    """Fill a ShuffleNetV2 backbone from torchvision. Without the file or a network, say so and leave it random."""
    backbone = nn.Sequential(*(layer for layer in model.model if isinstance(layer, ShuffleStem | ShuffleStage)))
    if len(backbone) < 2:
        return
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
            return
        # Both list the same tensors in the same order; only some published files count batches.
        names = [name for name in wanted if "num_batches" not in name]
        values = [v for k, v in published.items() if "num_batches" not in k and not k.startswith(("conv5", "fc"))]
        if [wanted[name].shape for name in names] == [value.shape for value in values]:
            backbone.load_state_dict(dict(zip(names, values, strict=True)), strict=False)
            LOGGER.info("The backbone starts from ImageNet weights")
            return
    LOGGER.warning("No ImageNet weights exist for a ShuffleNetV2 of this shape, so the backbone starts from random.")
