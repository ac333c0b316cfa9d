"""Backbones from timm, as the first row of a model YAML. `Index` rows then pick their maps."""

from typing import Any

import torch
from torch import Tensor, nn

from slp_yolo.nn.registry import block


def timm_features(name: str, **options: Any) -> Any:
    """The timm model with this name, made to return its maps."""
    import timm  # slow, and few runs need it

    if not timm.is_model(name):
        raise ValueError(f"timm has no model called {name}. `timm.list_models()` lists them.")
    return timm.create_model(name, features_only=True, **options)


@block("same")
class TimmBackbone(nn.Module):
    """Normalises RGB in 0..1 as the model's weights expect. [B, 3, H, W] -> a list of its maps, fine to coarse.

    `norm` adds a BatchNorm on each map, and `options` go to `timm.create_model`.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, c1: int, name: str, norm: bool = False, options: dict[str, Any] | None = None) -> None:
        super().__init__()
        if c1 != 3:
            raise ValueError(f"{type(self).__name__} reads the RGB picture, not {c1} channels: make it the first row.")
        self.name, self.body = name, timm_features(name, **options or {})
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(self.body.pretrained_cfg[key]).view(1, 3, 1, 1), persistent=False)
        self.norms = nn.ModuleList(nn.BatchNorm2d(c) if norm else nn.Identity() for c in self.map_widths())
        self.norm_settings = [(m.eps, m.momentum) for m in self._batch_norms()]

    def map_widths(self) -> list[int]:
        return self.body.feature_info.channels()

    def _batch_norms(self) -> list[nn.BatchNorm2d]:
        return [m for m in self.body.modules() if isinstance(m, nn.BatchNorm2d)]

    def restore_norm(self) -> None:
        """Undo Ultralytics' reset of every BatchNorm, whose larger eps would distort ImageNet weights."""
        for norm, settings in zip(self._batch_norms(), self.norm_settings, strict=True):
            norm.eps, norm.momentum = settings

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = self.body((x - self.mean) / self.std)
        if getattr(self.body, "output_fmt", None) == "NHWC":  # Swin and its kin
            maps = [level.permute(0, 3, 1, 2) for level in maps]
        return [norm(level) for norm, level in zip(self.norms, maps, strict=True)]


@block("same")
class EfficientViTBackbone(TimmBackbone):
    """Microsoft's EfficientViT with one stride less in its stem, so that its maps have strides 8, 16 and 32."""

    def __init__(self, c1: int, name: str = "efficientvit_m0") -> None:
        super().__init__(c1, name, options={"img_size": 640, "kernels": (7, 5, 3, 3)})
        self.body.patch_embed_conv4.conv.stride = (1, 1)


@block("same")
class EfficientFormerBackbone(TimmBackbone):
    """EfficientFormerV2 with a BatchNorm on each map, for pictures of any size.

    timm's attention takes only the size that it was built for, because it learns a bias for each offset between two
    cells. Here the biases are those for 640 px; a smaller picture uses some, and a larger one repeats the outermost.
    """

    def __init__(self, c1: int, name: str = "efficientformerv2_s0") -> None:
        super().__init__(c1, name, norm=True, options={"img_size": 640})
        self.tables = [attention.resolution[0] for attention in self._attentions()]

    def _attentions(self) -> list[Any]:
        return [m for m in self.body.modules() if hasattr(m, "attention_biases")]

    def forward(self, x: Tensor) -> list[Tensor]:
        def cells(stride: int) -> tuple[int, int]:
            return -(-x.shape[2] // stride), -(-x.shape[3] // stride)

        for attention, side in zip(self._attentions(), self.tables, strict=True):
            stride, step = 640 // side, 2 if hasattr(attention, "N2") else 1  # a downsampling block has fewer queries
            h, w = attention.resolution = cells(stride)
            attention.N = h * w
            if step == 2:
                attention.resolution2 = cells(2 * stride)
                attention.N2 = attention.resolution2[0] * attention.resolution2[1]
            elif attention.upsample is not None:
                attention.upsample.size = cells(stride // attention.stride)
            rows, columns = (torch.arange(n, device=x.device) for n in (h, w))
            dy, dx = ((at[::step, None] - at).abs().clamp(max=side - 1) for at in (rows, columns))
            attention.attention_bias_idxs = (dy[:, None, :, None] * side + dx[None, :, None]).reshape(-1, h * w)
        return super().forward(x)
