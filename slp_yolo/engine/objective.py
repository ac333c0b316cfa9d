"""A model together with everything that only training needs: the losses and their trainable parts."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.utils import LOGGER

from slp_yolo.losses.contrast_rivals import BYOL, CONTRASTS
from slp_yolo.losses.detection import DetectionLoss
from slp_yolo.losses.distillation import PROBE, Distillation
from slp_yolo.losses.geometry import Anchors
from slp_yolo.losses.icc import ICC, RegionContrast
from slp_yolo.losses.tr import squared_change, tr_loss
from slp_yolo.losses.tr_rivals import ERRORS
from slp_yolo.nn import GhostPAN
from slp_yolo.nn.nanodet import AuxiliaryBranch
from slp_yolo.nn.table import sources
from slp_yolo.nn.units import Attention
from slp_yolo.targets import Targets

AUX_DETACH_EPOCH = 10


def autocast(device: torch.device, precision: torch.dtype) -> torch.autocast:
    """A run's precision, without the cache of cast weights, which a CUDA graph cannot use."""
    reduced = precision != torch.float32
    return torch.autocast(device.type, precision if reduced else None, reduced, cache_enabled=False)


def _floats(head: dict[str, Any]) -> dict[str, Tensor]:
    return {key: head[key].float() for key in ("boxes", "scores")}


def _flat(outputs: list[Any]) -> list[Tensor]:
    return [x for output in outputs for x in (output if isinstance(output, list) else [output])]


class Objective(nn.Module):
    """Pictures and targets in, named losses out. The model holds none of this, so no checkpoint of it does."""

    one_to_many: Tensor
    average: Any  # the weight average, which the trainer sets

    def __init__(self, model: Any, args: Any, precision: torch.dtype = torch.float32, teacher: Any = None) -> None:
        super().__init__()
        self.model, self.args, self.precision = model, args, precision
        head = model.model[-1]
        self.strides: list[float] = head.stride.tolist()
        self.dual = getattr(head, "one2one_cv2", None) is not None
        if self.dual and args.loss == "nanodet":
            raise ValueError("loss=nanodet cannot train an NMS-free head: use loss=stock.")
        if args.reach and (args.loss == "nanodet" or head.reg_max == 1):
            raise ValueError("reach=True needs loss=stock and a head with distance bins.")
        reach = (head.reg_max - 1) * (head.reg_max < 16 if args.reach is None else args.reach)
        weights = getattr(model, "class_weights", None)
        self.detection = DetectionLoss(
            args.loss == "nanodet", args.box, args.cls, args.dfl, weights, args.iou_loss, reach
        )
        for name in ("icc", "tr"):
            if (kind := getattr(args, f"{name}_kind")) != name and not getattr(args, name):
                raise ValueError(f"{name}_kind={kind} would do nothing with {name}=0: give {name} a weight.")
        self.register_buffer("one_to_many", torch.tensor(0.8), persistent=False)
        self.detach_aux = False

        self.refined = sources(head.i, head.f)  # the layers that the head reads, and the same before attention
        layers: list[Any] = [model.model[i] for i in self.refined]
        self.plain = [sources(m.i, m.f)[0] if issubclass(type(m), Attention) else m.i for m in layers]
        self.icc = self._build_icc() if args.icc else None
        self.aux = self._build_aux() if args.aux else None
        self.distillation = self._build_distillation(teacher) if teacher else None
        self.names = (
            *("box_loss", "cls_loss", "dfl_loss" if head.reg_max > 1 else "l1_loss"),
            *(f"{name}_loss" for name in ("aux", "icc", "tr") if getattr(args, name)),
            *(["dis_loss"] if teacher else []),
        )

    def _probe(self) -> list[Any]:
        """Every layer's output but the head's, for a blank picture."""
        was_training = self.model.training
        with torch.no_grad():
            self.model.eval()
            outputs, _ = self._layers(next(self.model.parameters()).new_zeros(1, 3, PROBE, PROBE), stop=-1)
        self.model.train(was_training)
        return outputs

    def _widths(self) -> list[int]:
        """The channels of each level that the head reads."""
        outputs = self._probe()
        return [outputs[i].shape[1] for i in self.plain]

    def _build_distillation(self, teacher: Any) -> Distillation:
        """A detector teaches the maps that the head reads, and a backbone those that leave the backbone."""
        outputs, end = self._probe(), len(self.model.yaml["backbone"])
        leaving = sorted({i for m in self.model.model[end:] for i in sources(m.i, m.f) if 0 <= i < end})
        self.taught = self.refined if teacher.detects or not leaving else leaving
        maps = _flat([outputs[i] for i in self.taught])
        return Distillation([(x.shape[1], PROBE / x.shape[2]) for x in maps], teacher.levels)

    def _build_icc(self) -> RegionContrast:
        if missing := [stride for stride in self.args.icc_strides if stride not in self.strides]:
            raise ValueError(f"icc_strides={self.args.icc_strides}: the head has no level at stride {missing[0]}.")
        if self.model.model[-1].nc == 1 and self.args.icc_kind == "icc":
            LOGGER.info("With one class, ICC's class term is zero and only its instance term acts.")
        self.icc_levels = [self.strides.index(stride) for stride in self.args.icc_strides]
        widths = self._widths()
        return CONTRASTS.get(self.args.icc_kind, ICC)([widths[level] for level in self.icc_levels])

    def _build_aux(self) -> AuxiliaryBranch:
        neck: Any = next((layer for layer in self.model.model if isinstance(layer, GhostPAN)), None)
        if neck is None or self.dual or len(neck.reduce) + bool(neck.extra) != len(self.strides):
            raise ValueError(
                "aux=True needs a model whose head reads every level of a GhostPAN, as slpnet.yaml's does."
            )
        self.backbone = sources(neck.i, neck.f)
        return AuxiliaryBranch(neck, self._widths()[0], self.model.model[-1])

    def start_epoch(self, epoch: int, epochs: int) -> None:
        self.detach_aux = self.aux is not None and epoch >= AUX_DETACH_EPOCH
        # As in stock training, an NMS-free head's weight moves from its dense branch to its one-to-one branch.
        self.one_to_many.fill_(0.1 + 0.7 * max(1 - epoch / max(epochs - 1, 1), 0))

    def _layers(
        self, images: Tensor, stop: int | None = None, model: Any = None
    ) -> tuple[list[Any], dict[int, Tensor]]:
        """Every layer's output, and the responses that attention layers offer to TR-Loss."""
        outputs: list[Any] = []
        responses = {}
        for layer in list((model or self.model).model)[:stop]:
            inputs = [outputs[i] if i >= 0 else images for i in sources(layer.i, layer.f)]
            if isinstance(layer, Attention):
                output, responses[len(outputs)] = layer.attend(inputs[0])
            else:
                output = layer(inputs[0] if isinstance(layer.f, int) else inputs)
            outputs.append(output)
        return outputs, responses

    def network(self, images: Tensor) -> dict[str, Any]:
        """The part that runs at reduced precision."""
        with autocast(images.device, self.precision):
            outputs, responses = self._layers(images)
            found = {
                "head": outputs[-1],
                "plain": [outputs[i] for i in self.plain],
                "responses": [responses.get(i, outputs[i]) for i in self.refined],
            }
            if isinstance(self.icc, BYOL):
                with torch.no_grad():
                    averaged, _ = self._layers(images, -1, self.average)
                found["averaged"] = [averaged[i] for i in self.plain]
            if self.distillation is not None:
                found["answers"] = self.distillation.answers(_flat([outputs[i] for i in self.taught]))
            if self.aux is not None:
                groups = (self.backbone, self.refined)
                found["aux"] = self.aux(
                    *([outputs[i].detach() if self.detach_aux else outputs[i] for i in g] for g in groups)
                )
        return found

    def detection_losses(
        self, head: dict[str, Any], targets: Targets, size: tuple[int, int], aux: dict[str, Tensor] | None = None
    ) -> dict[str, Tensor]:
        """The terms for a head's raw output. Where there is an auxiliary head, it chooses the positives of both."""
        dense = head["one2many"] if self.dual else head
        anchors, dense = Anchors.of(dense["feats"], self.strides), _floats(dense)
        guide = dense if aux is None else _floats(aux)
        assigned = self.detection.assign(guide, anchors, targets)
        losses = self.detection(dense, anchors, targets, assigned, size)
        if aux is not None:
            losses["aux_loss"] = torch.stack(
                list(self.detection(guide, anchors, targets, assigned, size).values())
            ).sum()
        if self.dual:
            sparse = _floats(head["one2one"])
            assigned = self.detection.assign(sparse, anchors, targets, single=True)
            single = self.detection(sparse, anchors, targets, assigned, size)
            losses = {name: single[name].lerp(loss, self.one_to_many) for name, loss in losses.items()}
        return losses

    def forward(self, images: Tensor, targets: Targets, lessons: Sequence[Tensor] = ()) -> tuple[Tensor, Tensor]:
        """The weighted terms in the order of `names`, and the spread of TR-Loss's responses, which it can collapse."""
        found = self.network(images)
        losses = self.detection_losses(found["head"], targets, (images.shape[2], images.shape[3]), found.get("aux"))
        spread = images.new_zeros((), dtype=torch.float32)
        if self.icc is not None:
            levels, *averaged = (
                [found[key][level].float() for level in self.icc_levels]
                for key in ("plain", "averaged")
                if key in found
            )
            losses["icc_loss"] = self.args.icc * self.icc(levels, self.args.icc_strides, targets, *averaged)
        if self.args.tr:
            responses = [level.float() for level in found["responses"]]
            places = torch.rand(len(targets.image), 2, device=images.device)
            error = ERRORS.get(self.args.tr_kind, squared_change)
            losses["tr_loss"] = self.args.tr * tr_loss(responses, self.strides, targets, places, error)
            spread = responses[0].detach().std((2, 3)).mean()
        if self.distillation is not None:
            losses["dis_loss"] = self.args.dis * self.distillation(found["answers"], lessons, targets, images.shape[2])
        return torch.stack([losses[name] for name in self.names]), spread
