"""Muon for the hidden convolutions and AdamW for everything else: the recipe's optimizer."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from slp_yolo.engine.graphs import Replay


def orthogonalised(matrices: Tensor) -> Tensor:
    """[K, m, n] with m <= n -> the same singular vectors with singular values near 1, by five Newton-Schulz steps."""
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def directions(*momenta: Tensor, precision: torch.dtype) -> list[Tensor]:
    """Each convolution's momentum, orthogonalised as an [out, in * k * k] matrix, with a root mean square near 0.2."""
    alike = defaultdict(list)  # weights of one shape are done in one product
    for index, momentum in enumerate(momenta):
        alike[momentum.shape].append(index)
    found = list(momenta)
    for (c2, c1, height, width), indices in alike.items():
        stack = torch.stack([momenta[i].permute(0, 2, 3, 1) for i in indices]).flatten(2).to(precision)
        stack = orthogonalised(stack) if c2 <= stack.shape[2] else orthogonalised(stack.mT).mT.contiguous()
        stack = stack.to(momenta[0].dtype) * (0.2 * max(stack.shape[1:]) ** 0.5)
        for i, matrix in zip(indices, stack.view(-1, c2, height, width, c1).permute(0, 1, 4, 2, 3), strict=True):
            found[i] = matrix
    return found


class Muon(torch.optim.AdamW):
    """Muon replaces a weight matrix's momentum by the nearest orthogonal matrix, so that rare directions learn as fast
    as common ones. Its steps are scaled to the size of AdamW's, so one rate and one decay serve both.
    """

    def __init__(
        self, model: nn.Module, lr: float, momentum: float, decay: float, precision: torch.dtype, graph: bool
    ) -> None:
        # Output convolutions have a bias; depthwise ones and the first have no matrix worth the name.
        convolutions = (m for m in model.modules() if isinstance(m, nn.Conv2d) and m.bias is None and m.groups == 1)
        hidden = {m.weight for m in convolutions if min(m.in_channels, m.out_channels) >= 8}
        kinds: dict[str, list[Tensor]] = {"weight": [], "bn": [], "bias": [], "muon": []}
        for name, p in model.named_parameters():
            kind = "muon" if p in hidden else "bias" if name.endswith("bias") else "weight" if p.ndim > 1 else "bn"
            kinds[kind] += [p] * p.requires_grad
        groups = [
            {"params": params, "param_group": kind, "weight_decay": decay * (kind in {"weight", "muon"})}
            for kind, params in kinds.items()
        ]
        super().__init__(groups, lr, (momentum, 0.999))
        precision = torch.bfloat16 if precision == torch.bfloat16 else torch.float32  # float16 would underflow
        self._directions = Replay(partial(directions, precision=precision), graph)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        groups = self.param_groups
        self.param_groups = [group for group in groups if group["param_group"] != "muon"]
        try:
            super().step()
        finally:
            self.param_groups = groups
        for group in groups:
            if group["param_group"] == "muon" and (weights := [p for p in group["params"] if p.grad is not None]):
                updates = self._directions(*self._momenta(weights, group["betas"][0]))
                torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
                torch._foreach_add_(weights, list(updates), alpha=-group["lr"])

    def _momenta(self, weights: list[Any], beta: float) -> Sequence[Tensor]:
        """Update each weight's momentum, and look ahead along it as Nesterov's method does."""
        for p in weights:
            if not self.state[p]:  # AdamW expects a step count when it loads a state
                self.state[p] = {"step": torch.zeros(()), "exp_avg": torch.zeros_like(p)}
        gradients, momenta = [p.grad for p in weights], [self.state[p]["exp_avg"] for p in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - beta)
        return torch._foreach_lerp(gradients, momenta, beta)
