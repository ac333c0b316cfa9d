"""Validation through our reader, with Ultralytics' matching, metrics and plots."""

import json
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from ultralytics.models.yolo.detect import DetectionValidator
from ultralytics.nn.autobackend import AutoBackend
from ultralytics.utils import LOGGER, TQDM, callbacks
from ultralytics.utils.checks import check_imgsz
from ultralytics.utils.ops import Profile, xywh2xyxy
from ultralytics.utils.torch_utils import attempt_compile, select_device

from slp_yolo.data.batches import ValBatches, select
from slp_yolo.data.classes import match_classes
from slp_yolo.data.dataset import Dataset
from slp_yolo.data.load import load_dataset
from slp_yolo.data.photos import read_photo
from slp_yolo.data.store import PhotoStore
from slp_yolo.engine.coco import Matches, Scene
from slp_yolo.engine.cpu import using_threads
from slp_yolo.engine.objective import autocast
from slp_yolo.engine.runtime import hold_to_float32, suppress
from slp_yolo.engine.scores import at_best_f1, at_confidence, average_precisions, summary
from slp_yolo.engine.threshold import OperatingPoint, best_f05
from slp_yolo.engine.tiles import detect_tiled
from slp_yolo.targets import Targets


def describe(dataset: Dataset, single_cls: bool) -> dict[str, Any]:
    """A dataset as the dictionary that stock code and callbacks read."""
    names = {0: "item"} if single_cls else dict(enumerate(dataset.names))
    splits = {split: str(photos[0].path.parent) for split, photos in dataset.splits.items() if photos}
    return {"names": names, "nc": len(names), "channels": 3, "path": dataset.source.parent, **splits}


class Validator(DetectionValidator):
    """Scores a checkpoint or an export when called with `model`, and the weight average when called by a trainer."""

    dataloader: Any
    device: Any
    operating_point: OperatingPoint | None = None
    tile = 0

    def __call__(self, trainer: Any = None, model: Any = None) -> dict[str, Any]:
        self.training = trainer is not None
        if self.training:
            return self._during_training(trainer)
        backend = self._open(model)
        self.tile = getattr(self.args, "tile", 0)
        self._scenes: dict[int, Scene] = {}
        with using_threads(getattr(self.args, "threads", None)):
            stats = self._run(backend, partial(self._predict, backend))
            self._add_scores(backend)
        LOGGER.info("Speed per image: " + ", ".join(f"{self.speed[k]:.1f}ms {k}" for k in self.speed if k != "loss"))
        if self.args.save_json and self.jdict:
            (self.save_dir / "predictions.json").write_text(json.dumps(self.jdict), encoding="utf-8")
            stats = self.eval_json(stats)
        if self.args.plots or self.args.save_json:
            LOGGER.info(f"Results saved to {self.save_dir}")
        return stats

    def _add_scores(self, backend: Any) -> None:
        """Give the returned object the papers' scores. Too slow for every epoch, so training does without them."""
        self.scenes = [self._scenes[index] for index in sorted(self._scenes)]  # in the split's order
        self.matches = Matches(self.scenes)
        if (self.args.split or "val") == "val":
            conf = self.operating_point and self.operating_point.conf
        else:  # a confidence that was tuned on the test photos would flatter the model
            conf = getattr(backend.model, "f05_conf", None) or backend.metadata.get("f05_conf")
        tuned = at_confidence(self.scenes, float(conf) if conf else None)
        self.metrics.scores = average_precisions(self.matches) | at_best_f1(self.metrics.box) | tuned
        self.metrics.bucket_boxes = self.matches.boxes
        LOGGER.info(summary(self.metrics.scores, self.matches.boxes))

    def _open(self, model: Any) -> Any:
        """Load the model, and the data unless a trainer has provided it."""
        args = self.args
        callbacks.add_integration_callbacks(self)
        backend = AutoBackend(
            deepcopy(model) or args.model,
            device=self.device or select_device(args.device),
            dnn=args.dnn,
            fp16=args.quantize == 16,
            channels_last=args.channels_last,
            end2end=args.nms is False,
        ).eval()
        self.device, self.stride, args.quantize = backend.device, backend.stride, 16 if backend.fp16 else None
        hold_to_float32(backend, model or args.model)
        if args.augment and (getattr(args, "tile", 0) or not backend.base_model):
            raise ValueError("augment=True needs a PyTorch checkpoint, and cannot be combined with tile=.")
        if self.dataloader is None:
            self.dataloader = self._load(backend)
        return attempt_compile(backend, self.device, mode=args.compile)

    def _load(self, backend: Any) -> ValBatches:
        args, split = self.args, self.args.split or "val"
        shape = check_imgsz(args.imgsz, stride=backend.stride, min_dim=2)
        if backend.format != "pt" and not backend.dynamic:
            shape, args.rect = getattr(backend, "imgsz", shape), False
            args.batch = args.batch if backend.format == "torchscript" else backend.batch
        dataset, names = load_dataset(args.data, [split]), list(backend.names.values())
        args.single_cls = args.single_cls or names == ["item"]  # what training with single_cls names its class
        if not args.single_cls and names != [str(i) for i in range(len(dataset.names))]:  # an untrained model's names
            dataset = match_classes(dataset, names)
        self.data = describe(dataset, args.single_cls)
        store = PhotoStore(select(dataset.split(split), args, split), max(shape), args.cache, args.workers)
        return ValBatches(store, int(args.batch), tuple(shape), backend.stride if args.rect else None)

    def _predict(self, backend: Any, batch: dict[str, Any]) -> Any:
        """The raw output or, with tiles, each photo's detections placed in its letterboxed picture."""
        if not self.tile:
            return backend(batch["img"], augment=self.args.augment)
        nms, found = partial(suppress, args=self.args, end2end=self.end2end, scoring=True), []
        for path, (gain, pad) in zip(batch["im_file"], batch["ratio_pad"], strict=True):
            rows = detect_tiled(read_photo(Path(path)), self.tile, backend, self.dataloader.shape, nms, by_class=True)
            rows[:, :4] = rows[:, :4] * torch.tensor(gain[::-1] * 2) + torch.tensor(pad * 2)
            found.append(rows)
        return found

    def _during_training(self, trainer: Any) -> dict[str, Any]:
        model, objective = trainer.ema.ema, trainer.step.objective
        self.device, self.data, self.args.quantize, self.args.plots = trainer.device, trainer.data, None, False
        model.end2end = self.args.nms is False
        head, totals = model.model[-1], []

        def predict(batch: dict[str, Any]) -> Tensor:
            images = batch["img"]
            head.training = True  # only the head's own flag: it then leaves decoding to us, which needs float32
            with autocast(self.device, objective.precision):
                raw = model(images)
            head.training = False
            boxes = xywh2xyxy(batch["bboxes"])
            boxes[:, 0::2] *= images.shape[3]
            boxes[:, 1::2] *= images.shape[2]
            targets = Targets.padded(batch["batch_idx"][None], boxes[None], batch["cls"].T)
            totals.append(objective.detection_losses(raw, targets, images.shape[2:]))
            used = raw["one2one" if head.end2end else "one2many"] if objective.dual else raw
            feats = [level[:, :0].float() for level in used["feats"]]  # only their sizes and type are read
            decoded = head._inference(
                {"boxes": used["boxes"].float(), "scores": used["scores"].float(), "feats": feats}
            )
            return head.postprocess(decoded.mT) if head.end2end else decoded

        stats = self._run(model, predict)
        losses = {f"val/{name}": torch.stack([part[name] for part in totals]).mean() for name in totals[0]}
        return {name: round(float(value), 5) for name, value in (stats | losses).items()}

    @torch.inference_mode()
    def _run(self, model: Any, predict: Any) -> dict[str, Any]:
        self.run_callbacks("on_val_start")
        self.init_metrics(model)
        timers = {name: Profile(device=self.device) for name in self.speed}
        for index, batch in enumerate(TQDM(self.dataloader, self.get_desc(), len(self.dataloader))):
            self.batch_i = index
            self.run_callbacks("on_val_batch_start")
            with timers["preprocess"]:
                batch = self.preprocess(batch)
            with timers["inference"]:
                raw = predict(batch)
            with timers["postprocess"]:
                found = self.postprocess(raw)
            # Matching is many small steps with a result each, which a GPU would make the host wait for one by one.
            batch |= {key: batch[key].cpu() for key in ("bboxes", "cls", "batch_idx")}
            device, self.device = self.device, torch.device("cpu")
            self.update_metrics(found, batch)
            self.device = device
            if self.args.plots and index < 3:
                self.plot_val_samples(batch, index)
                self.plot_predictions(batch, found, index)
            self.run_callbacks("on_val_batch_end")
        stats = self.get_stats()
        self.speed: dict[str, float] = {name: 1000 * timer.t / self.seen for name, timer in timers.items()}
        self.finalize_metrics()
        self.print_results()
        self.run_callbacks("on_val_end")
        return stats

    def postprocess(self, preds: Any) -> list[dict[str, Tensor]]:
        found = preds if self.tile else suppress(preds, self.args, self.end2end, scoring=True)
        rows = torch.cat(found).float().cpu().split([len(image) for image in found])
        return [{"bboxes": x[:, :4], "conf": x[:, 4], "cls": x[:, 5], "extra": x[:, 6:]} for x in rows]

    def update_metrics(self, preds: list[dict[str, Tensor]], batch: dict[str, Any]) -> None:
        indices = self.dataloader.sampler[self.seen : self.seen + len(preds)]
        super().update_metrics(preds, batch)
        if self.training:
            return
        for index, found, (gain, pad) in zip(indices, preds, batch["ratio_pad"], strict=True):
            photo = self.dataloader.dataset[index]
            boxes = ((found["bboxes"].numpy() - np.array(pad * 2)) / (gain[::-1] * 2)).clip(
                0, [photo.width, photo.height] * 2
            )
            rows = np.column_stack((boxes, found["conf"], found["cls"]))
            self._scenes[index] = Scene(photo, rows[np.argsort(-rows[:, 4], kind="stable")])

    def get_stats(self) -> dict[str, Any]:
        scores, correct, truth = (np.concatenate(self.metrics.stats[key]) for key in ("conf", "tp", "target_cls"))
        self.operating_point = best_f05(scores, correct[:, 0], len(truth))
        return super().get_stats()
