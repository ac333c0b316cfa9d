"""Checkpoints: Ultralytics' format, written by rename and off the training thread."""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from datetime import datetime
from pathlib import Path
from typing import Any

import torch
import ultralytics
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from slp_yolo.paths import replacing

FORMAT = 1  # of the "slp_yolo" entry


def resume_state(checkpoint: dict[str, Any], path: str | Path) -> dict[str, Any]:
    """What `last.pt` holds of an unfinished run."""
    entry = checkpoint.get("slp_yolo") or {}
    if entry.get("format", FORMAT) > FORMAT:
        raise ValueError(f"{path} was written by a newer slp-yolo: upgrade to resume it.")
    if "resume" not in entry:
        raise ValueError(
            f"{path} holds no run to resume: the run has finished, or this is not its last.pt. "
            "To train further from these weights, leave resume out."
        )
    return entry["resume"]


def _write(content: dict[str, Any], path: Path) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        torch.save(content, file)
        file.flush()
        os.fsync(file.fileno())


class Writer:
    """Holds a half-precision copy of the model, and writes it while training goes on."""

    def __init__(self, model: nn.Module) -> None:
        self.model = deepcopy(model).half().to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        self._thread = ThreadPoolExecutor(1)
        self._pending: list[Future[None]] = []

    def wait(self) -> None:
        """Block until all is on disk. An error in writing is raised here."""
        while self._pending:
            self._pending.pop(0).result()

    def save(
        self, model: nn.Module, facts: dict[str, Any], files: dict[Path, dict[str, Any] | None], **attributes: Any
    ) -> None:
        """Write each file in order, with the state to resume from that it maps to. `attributes` go on the model."""
        self.wait()
        for kept, value in zip(self.model.state_dict().values(), model.state_dict().values(), strict=True):
            kept.copy_(value.clamp(-65504, 65504) if value.is_floating_point() else value)
        vars(self.model).update(attributes, args=facts["train_args"])
        common = {
            "model": self.model,
            "ema": None,
            "optimizer": None,
            "date": datetime.now().astimezone().isoformat(),
            "version": ultralytics.__version__,
            "license": "AGPL-3.0",
            **facts,
        }
        for path, state in files.items():
            entry: dict[str, Any] = {"format": FORMAT}
            if state is not None:
                entry["resume"] = tree_map_only(Tensor, lambda tensor: tensor.detach().to("cpu", copy=True), state)
            content = common | {"epoch": -1 if state is None else state["epochs_done"] - 1, "slp_yolo": entry}
            self._pending.append(self._thread.submit(_write, content, path))
