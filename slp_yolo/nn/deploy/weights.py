"""Building convolutions from weights."""

from torch import Tensor, nn


def convolution(weight: Tensor, bias: Tensor | None = None, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    """A size-preserving convolution with these weights."""
    c2, c1, height, width = weight.shape
    conv = nn.Conv2d(c1 * groups, c2, (height, width), stride, (height // 2, width // 2), groups=groups, device="meta")
    conv.weight = nn.Parameter(weight.detach().contiguous(), requires_grad=False)
    conv.bias = None if bias is None else nn.Parameter(bias.detach().contiguous(), requires_grad=False)
    return conv


def picked(values: Tensor, indices: list[int], dim: int = 0) -> Tensor:
    """The slices of `values` at `indices` along `dim`, with zeros where an index is -1."""
    rows = values.movedim(dim, 0)
    chosen = rows[indices]
    chosen[[place for place, index in enumerate(indices) if index < 0]] = 0
    return chosen.movedim(0, dim)
