"""Our training loop. It keeps stock's callbacks, progress bar, `results.csv` and plots."""

import math
import time
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed
from ultralytics.utils import LOGGER, RANK, TQDM
from ultralytics.utils.ops import xyxy2xywh
from ultralytics.utils.plotting import plot_images, plot_labels

from slp_yolo.data.dataset import Photo
from slp_yolo.engine import cpu
from slp_yolo.engine.checkpoint import Writer
from slp_yolo.engine.setup import TrainerSetup
from slp_yolo.paths import replacing
from slp_yolo.targets import Targets

LEADER = RANK <= 0  # validates, logs and saves
REDRAW_SECONDS = 0.5  # reading a loss makes the host wait for the GPU


class Trainer(TrainerSetup):
    """Trains any Ultralytics detection model on our store, augmentation, losses and recipe."""

    epochs: int
    best_fitness: float | None

    def _do_train(self) -> None:
        with cpu.using_threads(self.args.threads), cpu.keeping_freed_memory():
            self._setup_train()
            self._start()
            try:
                while not self.stop:
                    self._train_epoch()
                    self._end_epoch()
            finally:
                if LEADER:
                    self.writer.wait()
            if LEADER:
                self._finish()
        if RANK != -1:
            distributed.barrier()

    def _start(self) -> None:
        self.history: list[dict[str, float]] = []  # the rows of results.csv
        self.epochs_done, self.f05_conf, self.metrics = 0, None, {}
        if self.resumed:
            state, self.resumed = self.resumed, None
            self.step.load_state_dict(state["step"])
            self.history, self.epochs_done, self.stop = state["history"], state["epochs_done"], state["stop"]
            self.best_fitness, self.f05_conf = state["best_fitness"], state["f05_conf"]
            self.stopper.best_fitness, self.stopper.best_epoch = state["stopper"]
            LOGGER.info(f"Resuming after epoch {self.epochs_done} of {self.epochs}")
        self.start_epoch, self.epoch = self.epochs_done, max(self.epochs_done - 1, 0)
        if LEADER:
            self.metrics = dict.fromkeys(self.validator.metrics.keys, 0.0)
            self.writer = Writer(self.ema.ema)
            for leftover in self.wdir.glob(".*.pt.*.tmp"):  # of a run that was killed while saving
                leftover.unlink()
            if self.args.save and not self.resume:
                self.save_model()  # so that even a run killed in its first epoch resumes
            if self.args.plots:
                self.plot_training_labels()
        self.run_callbacks("on_pretrain_routine_end")
        self.epoch_time_start = time.time()
        self.train_time_start = time.time() - (self.history[-1]["time"] if self.history else 0)
        self.run_callbacks("on_train_start")

    def _time_used(self) -> float:
        """The share of `time=` that has passed, by the leader's clock."""
        return self._agreed((time.time() - self.train_time_start) / (3600 * self.args.time))

    @staticmethod
    def _agreed(value: Any) -> Any:
        """The leader's value, on every rank."""
        box = [value]
        if RANK != -1:
            distributed.broadcast_object_list(box, 0)
        return box[0]

    def _train_epoch(self) -> None:
        args, steps = self.args, len(self.train_loader)
        epoch = self.epoch = self.epochs_done
        self.run_callbacks("on_train_epoch_start")
        self._model_train()
        self.step.objective.start_epoch(epoch, self.epochs)
        torch.manual_seed((args.seed * 1_000_003 + epoch * 1009 + RANK + 1) % 2**63)  # a resumed run draws the same
        mixing = epoch < self.epochs - args.close_mosaic
        plotted = args.plots and LEADER and epoch in {0, self.epochs - args.close_mosaic}
        if LEADER:
            LOGGER.info(self.progress_string())
        bar = TQDM(self.train_loader.epoch(epoch, mixing), total=steps, disable=None if LEADER else True)
        total, drawn = torch.zeros(len(self.loss_names), device=self.device), 0.0
        for i, (images, targets, plan) in enumerate(bar):
            self.run_callbacks("on_train_batch_start")
            moment, used = epoch + (i + 1) / steps, self._time_used() if args.time else 0
            self.step.schedule(moment, moment / used if used else self.epochs)
            # Gradients never carry over an epoch's end, where the run may be saved.
            update = (i + 1) % self.step.accumulate == 0 or i + 1 == steps or used >= 1
            images = images.contiguous(memory_format=self.layout)
            lessons = self.teacher.lessons(images, plan) if self.teacher else []
            losses, self.spread = self.step(images, targets, update, lessons)
            total += losses
            self.loss, self.loss_items = losses.sum(), dict(zip(self.loss_names, losses, strict=True))
            self.tloss = dict(zip(self.loss_names, total / (i + 1), strict=True))
            if LEADER and (time.time() - drawn > REDRAW_SECONDS or i + 1 == steps):
                drawn = time.time()
                numbers = (*(total / (i + 1)).tolist(), int(targets.valid.sum()), images.shape[3])
                label = f"{f'{epoch + 1}/{self.epochs}':>11}{self._get_memory():>10.3g}G"
                bar.set_description(label + "".join(f"{number:>11.4g}" for number in numbers))
            if plotted and i < 3:
                self._plot_batch(images, targets, [self.photos["train"][k] for k in plan.photos], epoch * steps + i)
            self.run_callbacks("on_train_batch_end")
            if used >= 1 or (self.stop and RANK == -1):  # ranks agree on a callback's stop at the epoch's end
                self.stop = True
                break
        self.lr = {f"lr/pg{i}": group["lr"] for i, group in enumerate(self.optimizer.param_groups)}
        weights = torch.nn.utils.get_total_norm(self.step.parameters)
        if not weights.isfinite():  # the same on every rank; a non-finite loss alone is a skipped step in fp16
            raise FloatingPointError(
                f"Training diverged in epoch {epoch + 1}; last.pt is from before that. Try a lower lr0, or amp=False."
            )
        self.run_callbacks("on_train_epoch_end")

    def _end_epoch(self) -> None:
        args = self.args
        self.epochs_done += 1
        if args.time:  # `epochs` becomes an estimate, which `close_mosaic` counts back from
            self.epochs = args.epochs = max(math.ceil(self.epochs_done / self._time_used()), self.epochs_done + 1)
        self.stop |= self.epochs_done >= self.epochs
        if LEADER:
            self.fitness = None
            if args.val or self.stop:
                self.metrics = self.validator(self)
                self.fitness = self.metrics.pop("fitness")
                self.f05_conf = self.validator.operating_point and self.validator.operating_point.conf
                self.best_fitness = max(self.fitness, self.best_fitness or 0)
                self.stop |= self.stopper(self.epochs_done, self.fitness)
            row = {"epoch": self.epochs_done, "time": time.time() - self.train_time_start}
            row |= self.label_loss_items(self.tloss) | self.metrics | self.lr
            self.history.append(row | ({"train/tr_spread": float(self.spread)} if args.tr else {}))
            self._write_results()
            if args.save or self.stop:
                self.save_model()
                on_save = self.callbacks.get("on_model_save", [])
                if any(callback.__module__ != "ultralytics.utils.callbacks.base" for callback in on_save):
                    self.writer.wait()  # the callback will read the file
                self.run_callbacks("on_model_save")
        self.epoch_time, self.epoch_time_start = time.time() - self.epoch_time_start, time.time()
        self.run_callbacks("on_fit_epoch_end")
        self.stop = self._agreed(self.stop)

    def read_results_csv(self) -> dict[str, list[float]]:
        return {name: [row.get(name, 0.0) for row in self.history] for name in (self.history or [{}])[-1]}

    def _write_results(self) -> None:
        """Rewritten whole, so that a resumed run repeats no row."""
        columns = self.read_results_csv()
        lines = [",".join(columns), *(",".join(f"{v:.6g}" for v in row) for row in zip(*columns.values(), strict=True))]
        with replacing(self.csv) as temporary:
            temporary.write_text("\n".join(lines) + "\n", encoding="utf-8")

    def save_model(self, finished: bool = False) -> bool:
        """`best.pt` holds only the model. `last.pt` also holds the state to resume from, until the run has finished."""
        state = {
            "step": self.step.state_dict(),
            "history": self.history,
            "inherited": self.inherited,
            "epochs_done": self.epochs_done,
            "stop": self.stop,
            "best_fitness": self.best_fitness,
            "f05_conf": self.f05_conf,
            "stopper": (self.stopper.best_fitness, self.stopper.best_epoch),
        }
        files: dict[Any, dict[str, Any] | None] = {}
        if not finished and self.fitness is not None and self.fitness == self.best_fitness:
            files[self.best] = None
        if not finished and self.epochs_done and self.save_period > 0 and self.epoch % self.save_period == 0:
            files[self.wdir / f"epoch{self.epoch}.pt"] = state
        files[self.last] = None if finished else state
        facts = {
            "train_args": dict(vars(self.args)),
            "train_metrics": self.metrics | {"fitness": self.fitness},
            "train_results": self.read_results_csv(),
        }
        self.writer.save(self.ema.ema, facts, files, f05_conf=self.f05_conf)
        return True

    def _finish(self) -> None:
        LOGGER.info(
            f"\n{self.epochs_done} epochs completed in {(time.time() - self.train_time_start) / 60:.1f} minutes."
        )
        self._write_results()
        model = self.best if self.best.exists() else self.last
        LOGGER.info(f"\nValidating {model}...")
        validator = self.validator
        validator.device, validator.data = self.device, self.data
        validator.args.plots, validator.args.compile = self.args.plots, False
        best_metrics = validator(model=model)
        if self.args.plots:
            self.plot_metrics()
        self.save_model(finished=True)
        self.writer.wait()
        self.metrics = {name: value for name, value in best_metrics.items() if name != "fitness"}
        self.epoch += 1  # loggers record the best model's scores as one more step
        self.run_callbacks("on_fit_epoch_end")
        self.epoch -= 1
        self.run_callbacks("on_train_end")

    def _plot_batch(self, images: Tensor, targets: Targets, photos: list[Photo], number: int) -> None:
        image, boxes, classes = (values[targets.valid].cpu() for values in targets[:3])
        # The two views of a sample are drawn next to each other.
        order = torch.arange(len(images)).view(self.args.views, -1).T.flatten()
        size = torch.tensor([images.shape[3], images.shape[2]] * 2)
        labels = {"cls": classes, "bboxes": xyxy2xywh(boxes / size), "batch_idx": order.argsort()[image]}
        plot_images(
            labels,
            (images.cpu()[order] * 255).round(),
            [str(photos[i % len(photos)].path) for i in order],
            self.save_dir / f"train_batch{number}.jpg",
            on_plot=self.on_plot,
        )

    def plot_training_labels(self) -> None:
        boxes = np.concatenate([photo.boxes for photo in self.photos["train"]])
        classes = np.concatenate([photo.classes for photo in self.photos["train"]])
        if len(boxes):
            plot_labels(xyxy2xywh(boxes), classes, self.data["names"], self.save_dir, self.on_plot)
