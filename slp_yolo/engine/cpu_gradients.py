"""Steers training away from PyTorch's slow CPU kernels. Results change only by rounding."""

import math
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight

LAST = torch.channels_last


class _Depthwise(torch.autograd.Function):
    """A depthwise convolution whose gradients are rewritten into the shapes that oneDNN has fast kernels for.

    It has none for the input's gradient at stride 2 in bfloat16, nor for the weight's when it is over 3 wide.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride = stride
        return F.conv2d(x, weight, None, stride, weight.shape[2] // 2, 1, len(weight))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        (x, weight), stride = ctx.saved_tensors, ctx.stride
        c, k = len(weight), weight.shape[2]
        spread = grad = grad.contiguous(memory_format=LAST)
        if stride > 1:
            spread = torch.zeros_like(x)
            spread[:, :, ::stride, ::stride] = grad
        columns = torch.empty_like(weight)
        for first in {*range(0, k - 3, 3), k - 3}:  # three columns of the kernel at a time
            left = k // 2 - first
            shifted, padding = (x, 1) if k == 3 else (F.pad(x, (left, 2 - left)), 0)
            columns[..., first : first + 3] = conv2d_weight(
                shifted, (c, 1, k, 3), grad, stride, (k // 2, padding), groups=c
            )
        return F.conv2d(spread, weight.flip(2, 3), None, 1, k // 2, 1, c), columns, None


def _depthwise(conv: nn.Conv2d, x: Tensor) -> Tensor:
    if torch.is_autocast_enabled("cpu"):  # a float32 input would not match its own gradient in the backward pass
        x = x.to(torch.get_autocast_dtype("cpu"))
    return _Depthwise.apply(x, conv.weight.to(x.dtype), conv.stride[0])


class _WideNorm(torch.autograd.Function):
    """BatchNorm on rows of several pixels. PyTorch's kernels handle channels beyond a multiple of 16 one by one."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, norm: Any, fold: int) -> Tensor:
        rows = _rows(x, fold)
        unused = weight.new_zeros(2, rows.shape[1])  # running statistics, whose type the results take
        statistics = torch.batch_norm_update_stats(rows, unused[0], unused[1], 0.0)
        means, variances = (part.view(fold, -1) for part in statistics)
        mean, variance, count = means.mean(0), variances.mean(0) + means.var(0, correction=0), len(rows) * fold
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * count / (count - 1), norm.momentum)
        norm.num_batches_tracked += 1
        mean, variance, weight, bias = torch.stack((mean, variance, weight, bias)).repeat(1, fold)
        ctx.save_for_backward(rows, mean, variance, weight)
        ctx.eps, ctx.fold = norm.eps, fold
        return _pixels(F.batch_norm(rows, mean, variance, weight, bias, eps=norm.eps), x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (rows, mean, variance, weight), fold = ctx.saved_tensors, ctx.fold
        upstream, scale = _rows(grad, fold), (variance + ctx.eps).rsqrt()
        _, *parts = torch.ops.aten.native_batch_norm_backward(
            upstream, rows, weight, None, None, mean, scale, True, ctx.eps, [False, True, True]
        )
        sums = torch.stack(parts).view(2, fold, -1).sum(1)
        slope, offset = sums.repeat(1, fold) * (-weight * scale / (len(rows) * fold))
        through_statistics = F.batch_norm(rows, mean, variance, slope, offset, eps=ctx.eps)
        return _pixels(through_statistics.addcmul_(upstream, (weight * scale).to(grad.dtype)), grad), *sums, None, None


def _rows(x: Tensor, fold: int) -> Tensor:
    return x.permute(0, 2, 3, 1).reshape(-1, fold * x.shape[1])


def _pixels(rows: Tensor, like: Tensor) -> Tensor:
    # Detached, because autograd forbids an in-place activation on a view that a custom function returns.
    return rows.view(like.permute(0, 2, 3, 1).shape).permute(0, 3, 1, 2).detach()


def _wide_norm(norm: nn.BatchNorm2d, x: Tensor) -> Tensor:
    fold = 16 // math.gcd(16, x.shape[1])
    pixels = x.numel() // x.shape[1]
    if not norm.training or pixels % fold or pixels < 1024:
        return nn.BatchNorm2d.forward(norm, x)
    return _WideNorm.apply(x, norm.weight, norm.bias, norm, fold)


def _dense_gradient(_module: nn.Module, _inputs: Any, output: Tensor) -> None:
    """BatchNorm's backward pass is ten times slower on a gradient that is a slice, or laid out unlike its input."""
    if output.requires_grad:
        output.register_hook(lambda grad: grad.contiguous(memory_format=LAST))


def use_fast_gradients(model: nn.Module) -> None:
    """Change how a channels-last model that is being trained, and is never saved, computes its gradients."""
    for m in model.modules():
        if type(m) is nn.BatchNorm2d and m.num_features % 16:
            m.forward = partial(_wide_norm, m)  # type: ignore[method-assign]
        elif type(m) is nn.BatchNorm2d:
            m.register_forward_hook(_dense_gradient)
        elif type(m) is nn.Conv2d and m.groups == m.in_channels == m.out_channels > 1 and m.bias is None:
            k, stride = m.kernel_size[0], m.stride[0]
            plain = (m.kernel_size, m.stride, m.padding, m.dilation) == (
                (k, k),
                (stride, stride),
                (k // 2,) * 2,
                (1, 1),
            )
            if plain and k % 2 and k >= 3 and (k > 3 or stride > 1):
                m.forward = partial(_depthwise, m)  # type: ignore[method-assign]
