"""One training step: precision, gradients, the learning rate, the optimizer and the weight average."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.utils import LOGGER
from ultralytics.utils.torch_utils import TORCH_2_13, ModelEMA

from slp_yolo.engine import cpu
from slp_yolo.engine.graphs import Replay
from slp_yolo.engine.objective import Objective
from slp_yolo.engine.recipe import batches_per_update
from slp_yolo.targets import Targets


def choose_precision(amp: bool | str, device: torch.device) -> torch.dtype:
    """`amp=True` is bfloat16 where the hardware has it, else float16 on a GPU and float32 elsewhere."""
    if amp is not True:
        return {"bf16": torch.bfloat16, "fp16": torch.float16}.get(str(amp), torch.float32)
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if device.type == "cpu" and cpu.has_bf16() else torch.float32


class Step:
    """Call it with a batch. Nothing in it waits for the device."""

    def __init__(
        self, objective: Objective, optimizer: torch.optim.Optimizer, ema: ModelEMA, args: Any, ranks: int = 1
    ) -> None:
        self.objective, self.optimizer, self.ema, self.args = objective, optimizer, ema, args
        self.parameters = [p for p in objective.parameters() if p.requires_grad]
        device = self.parameters[0].device
        self.scaler = torch.amp.GradScaler(device.type, enabled=objective.precision == torch.float16)
        self.accumulate = batches_per_update(args.nbs, args.batch)
        # Ultralytics' loss is a sum over the batch and NanoDet's a mean; each paper's SGD rate assumes its own.
        self.scale = 1 if args.loss == "nanodet" else args.batch
        ema.decay = lambda updates: min(args.ema, (1 + updates) / (10 + updates))
        for group in optimizer.param_groups:
            if device.type in {"cpu", "cuda"} and args.optimizer.lower() in {"adam", "adamw", "sgd", "muon"}:
                group["fused"] = True
                # A fused kernel skips an overflowed float16 step by itself; Muon needs the scaler to do that.
                optimizer._step_supports_amp_scaling = args.optimizer != "Muon"  # type: ignore[attr-defined]

        self.module: nn.Module = objective
        if ranks > 1:
            unsynced: dict[str, Any] = {"forward_sync_buffers" if TORCH_2_13 else "broadcast_buffers": False}
            self.module = nn.parallel.DistributedDataParallel(objective, find_unused_parameters=True, **unsynced)
        replayable = device.type == "cuda" and ranks == 1 and not args.compile
        if args.graph and not replayable:
            LOGGER.warning("graph=True needs one CUDA device and compile=False, so this run is eager.")
        self.gradients = Replay(self._gradients, args.graph and replayable)

    def _gradients(self, images: Tensor, *rest: Tensor) -> tuple[Tensor, Tensor]:
        fields = len(Targets._fields)
        losses, spread = self.module(images, Targets(*rest[:fields]), rest[fields:])
        self.scaler.scale(losses.sum() * self.scale).backward()
        return losses.detach(), spread

    def schedule(self, epoch: float, epochs: float) -> None:
        """Set the rates for a moment of the run, given in epochs."""
        args, done = self.args, min(epoch / epochs, 1)
        factor = args.lrf + (1 - args.lrf) * ((1 + math.cos(math.pi * done)) / 2 if args.cos_lr else 1 - done)
        warm = min(epoch / args.warmup_epochs, 1) if args.warmup_epochs else 1
        momentum = args.warmup_momentum + warm * (args.momentum - args.warmup_momentum)
        for group in self.optimizer.param_groups:
            start = args.warmup_bias_lr if group["param_group"] == "bias" else 0
            group["lr"] = start + warm * (group.setdefault("initial_lr", group["lr"]) * factor - start)
            if "betas" in group:
                group["betas"] = (momentum, group["betas"][1])
            else:
                group["momentum"] = momentum

    def __call__(
        self, images: Tensor, targets: Targets, update: bool = True, lessons: Sequence[Tensor] = ()
    ) -> tuple[Tensor, Tensor]:
        """Add the batch's gradients and, if `update`, apply all that have been added. Returns what `Objective` does."""
        losses, spread = self.gradients(images, *targets, *lessons, variant=self.objective.detach_aux)
        if update:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.parameters, self.args.clip)
            self.scaler.step(self.optimizer)
            self.scaler.update()
            self.optimizer.zero_grad(set_to_none=not self.gradients.enabled)  # a graph writes to fixed addresses
            self.ema.update(self.objective.model)
        return losses, spread

    def state_dict(self) -> dict[str, Any]:
        return {
            "weights": self.objective.state_dict(),
            "average": self.ema.ema.state_dict(),
            "updates": self.ema.updates,
            "optimizer": self.optimizer.state_dict()["state"],
            "scaler": self.scaler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.objective.load_state_dict(state["weights"])
        self.ema.ema.load_state_dict(state["average"])
        self.ema.updates = state["updates"]
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state["optimizer"]})
        for parameter, moments in self.optimizer.state.items():
            for name, value in moments.items():
                if isinstance(value, Tensor) and value.ndim == 4:  # fused optimizers assume the parameter's layout
                    moments[name] = torch.empty_like(parameter).copy_(value)
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
