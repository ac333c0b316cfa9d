"""ShuffleNetV2 without its shuffles."""

from typing import Any

import torch
from torch import Tensor, nn

from slp_yolo.nn import GhostPAN, ShuffleStage
from slp_yolo.nn.deploy.weights import convolution, picked
from slp_yolo.nn.registry import in_place_of
from slp_yolo.nn.table import sources

BLOCK = 16  # runtimes keep maps in blocks of this many channels, and copy them out for any other width
Channel = tuple[int, int]  # the branch that computes it, and its index there


class FoldedStem(nn.Module):
    """The division by ImageNet's deviation moves into the weights. The mean cannot: padding comes after it."""

    mean: Tensor

    def __init__(self, stem: Any) -> None:
        super().__init__()
        self.register_buffer("mean", stem.mean)
        conv = stem.conv.conv
        self.layers = nn.Sequential(convolution(conv.weight / stem.std, conv.bias, 2), stem.conv.act, stem.pool)

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x - self.mean)


def _rebuilt(unit: Any, outputs: list[int], inputs: list[int]) -> nn.Module:
    """A fused unit with its channels in another order. Those numbered -1 are zero."""
    weight, bias = picked(unit.conv.weight, outputs), picked(unit.conv.bias, outputs)
    if unit.conv.kernel_size[0] > 1:
        return convolution(weight, bias, unit.conv.stride[0], groups=len(outputs))
    return nn.Sequential(convolution(picked(weight, inputs, 1), bias), unit.act)


class FoldedStage(nn.Module):
    """Each channel goes straight from the branch that computes it to the one branch that reads it.

    The shuffles only decide who that reader is. So a branch's outputs are sorted by reader and split once, and each
    reader's weights are reordered to suit. Half of a stage's maps is then never copied.

    Its input has the true channels in the order `incoming`, and its output in the order `order`.
    """

    def __init__(self, stage: Any, incoming: list[int] | None = None) -> None:
        super().__init__()
        branches = [stage[0].branch1, *(unit.branch2 for unit in stage)]
        c = branches[0][-1].conv.out_channels
        state = [(b, i) for i in range(c) for b in (0, 1)]
        reads: list[list[Channel]] = [[], []]  # by branch, and last by the stage's output; two read the input
        for b in range(2, len(branches)):
            reads.append(state[c:])
            state = [channel for i in range(c) for channel in (state[i], (b, i))]
        reads.append(state)

        self.branches = nn.ModuleList()
        self.shares: list[dict[int, int]] = []  # by branch: how many channels go to each reader
        arriving: list[list[Channel]] = [[] for _ in reads]
        for b, (*hidden, last) in enumerate(branches):
            inputs = [reads[b].index(channel) if channel[1] >= 0 else -1 for channel in arriving[b]]
            inputs = inputs or incoming or list(range(hidden[0].conv.in_channels))
            layers = []
            for unit in hidden:
                outputs = inputs if unit.conv.kernel_size[0] > 1 else [*range(c), *[-1] * (-c % BLOCK)]
                layers.append(_rebuilt(unit, outputs, inputs))
                inputs = outputs
            sent = {reader: [i for source, i in read if source == b] for reader, read in enumerate(reads)}
            if 0 < b < len(branches) - 1:
                sent[b + 1] += [-1] * (-c % 4)  # ONNX Runtime's fast kernels read multiples of 4 channels
            sent = {reader: rows for reader, rows in sent.items() if rows}
            self.branches.append(nn.Sequential(*layers, _rebuilt(last, [i for r in sent.values() for i in r], inputs)))
            self.shares.append({reader: len(rows) for reader, rows in sent.items()})
            for reader, rows in sent.items():
                arriving[reader] += [(b, i) for i in rows]
        self.order = [state.index(channel) for channel in arriving[-1]]

    def forward(self, x: Tensor) -> Tensor:
        arriving: list[list[Tensor]] = [[] for _ in range(len(self.branches) + 1)]
        for b, (branch, shares) in enumerate(zip(self.branches, self.shares, strict=True)):
            y = branch(torch.cat(arriving[b], 1) if b > 1 else x)
            for reader, piece in zip(
                shares, y.split(list(shares.values()), 1) if len(shares) > 1 else [y], strict=True
            ):
                arriving[reader].append(piece)
        return torch.cat(arriving[-1], 1)


def fold_stages(layers: Any) -> None:
    """Fold every ShuffleStage of a layer table. The layers that read one adapt to its order of channels.

    A gather could restore the order, but OpenVINO 2026 miscompiles one that feeds a convolution.
    """
    orders: dict[int, list[int]] = {}
    for index, layer in enumerate(list(layers)):
        origins = sources(index, layer.f)
        if type(layer) is GhostPAN:
            units: list[Any] = list(layer.reduce)
            for unit, origin in zip(units, origins, strict=True):
                if origin in orders:
                    unit.conv = convolution(picked(unit.conv.weight, orders[origin], 1), unit.conv.bias)
        elif type(layer) is ShuffleStage:
            folded: Any = FoldedStage(layer, orders.get(origins[0]))
            readers = [other for other in layers if index in sources(other.i, other.f)]
            if all(type(reader) in (GhostPAN, ShuffleStage) for reader in readers):
                orders[index] = folded.order
            else:
                restore = torch.eye(len(folded.order)).to(next(layer.parameters()))[:, folded.order, None, None]
                folded = nn.Sequential(folded, convolution(restore))
            layers[index] = in_place_of(layer, folded)
