"""The first half of our trainer: from arguments to a model, batches and a step that are ready to run."""

import os
from copy import copy
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed, nn
from ultralytics.cfg import get_cfg
from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.nn.tasks import torch_safe_load, yaml_model_load
from ultralytics.utils import DEFAULT_CFG_DICT, LOCAL_RANK, LOGGER, RANK
from ultralytics.utils.checks import check_imgsz, check_model_file_from_stem
from ultralytics.utils.torch_utils import EarlyStopping, ModelEMA

from slp_yolo.data.batches import TrainBatches, ValBatches, select
from slp_yolo.data.leaks import drop_leaks
from slp_yolo.data.load import load_dataset
from slp_yolo.data.store import PhotoStore
from slp_yolo.engine.checkpoint import resume_state
from slp_yolo.engine.cpu_gradients import use_fast_gradients
from slp_yolo.engine.muon import Muon
from slp_yolo.engine.objective import Objective
from slp_yolo.engine.recipe import batches_per_update, refuse_unsupported, with_recipe
from slp_yolo.engine.start import slow_down, starting_model
from slp_yolo.engine.step import Step, choose_precision
from slp_yolo.engine.teachers import load_teacher
from slp_yolo.engine.validator import Validator, describe

# What may differ when a run is resumed. Anything else would make it another run.
RESUMED_WITH = frozenset(
    """
    model data mode task resume device batch workers threads cache graph channels_last save_period save_dir patience
    time val plots verbose close_mosaic imgsz freeze pretrained
    """.split()  # noqa: SIM905
)


def _checkpoint(path: str | Path) -> tuple[Any, dict[str, Any]]:
    content = torch_safe_load(check_model_file_from_stem(path))[0]
    return content.get("ema") or content["model"], content


class TrainerSetup(DetectionTrainer):
    """Everything up to the first step."""

    args: Any
    model: Any
    device: torch.device
    resumed: dict[str, Any] | None = None

    def check_resume(self, overrides: dict[str, Any]) -> None:
        """Settle every argument and read the data. Stock calls this first, before it makes the run's folder."""
        args = vars(self.args)
        if args["distill_model"] and (teacher := Path(str(args["distill_model"]))).exists():
            args["distill_model"] = str(teacher.absolute())  # so that the run resumes from any folder
        given = {k: v for k, v in args.items() if k in overrides or v != DEFAULT_CFG_DICT.get(k)}
        self.resume = bool(args["resume"])
        if self.resume:
            path = str(args["model"] if args["resume"] is True else args["resume"])
            self._saved_model, content = _checkpoint(path)
            self.resumed = resume_state(content, path)
            args = self._resumed_arguments(content["train_args"], given) | {"model": path, "resume": path}

        scored = args["split"] or "val"
        self.dataset = drop_leaks(load_dataset(args["data"]))
        self.photos = {
            split: select(self.dataset.split(split), get_cfg(overrides=args), split) for split in ("train", scored)
        }
        if args["classes"] is not None and not np.isin(args["classes"], range(len(self.dataset.names))).all():
            raise ValueError(f"classes={args['classes']}: the data has classes 0 to {len(self.dataset.names) - 1}.")
        if not self.resume:
            described = str(args["model"]).lower().endswith((".yaml", ".yml"))
            config = yaml_model_load(args["model"]) if described else _checkpoint(args["model"])[0].yaml
            args = with_recipe(given, config, len(self.photos["train"]))
        refuse_unsupported(args)
        self.args = get_cfg(
            overrides=args | {"data": str(self.dataset.source), "split": scored, "batch": int(args["batch"])}
        )
        self.workers = self.args.workers  # stock zeroes the argument on a CPU

    @staticmethod
    def _resumed_arguments(saved: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
        given = {name: value for name, value in given.items() if value is not None}
        changed = [
            name for name, value in given.items() if name not in RESUMED_WITH and value != saved.get(name, value)
        ]
        if changed:
            raise ValueError(f"A resumed run keeps its {', '.join(changed)}. To change that, start a new run.")
        return with_recipe(saved | given, {}, 1)  # which also fills in arguments that are newer than the checkpoint

    def get_dataset(self) -> dict[str, Any]:
        self.args.workers = self.workers
        return describe(self.dataset, self.args.single_cls)

    def setup_model(self) -> None:
        if self.resume:
            self.model = self._saved_model.float()
        else:
            super().setup_model()

    def get_model(self, cfg: Any = None, weights: Any = None, verbose: bool = True) -> nn.Module:
        config = dict(cfg) if isinstance(cfg, dict) else yaml_model_load(cfg)
        return starting_model(config, self.data["names"], weights, self.args, verbose and RANK == -1)

    def _join_ranks(self) -> None:
        """Under `torchrun`, or in the processes that `device=0,1` starts."""
        self.world_size = int(os.environ["WORLD_SIZE"]) if RANK != -1 else 1
        if self.args.batch % self.world_size:
            raise ValueError(f"batch={self.args.batch} is shared by {self.world_size} processes: make it a multiple.")
        if RANK != -1 and self.args.save_txt:  # stock's writer waits for every rank, but only the first validates
            raise ValueError("save_txt=True does not work with several processes: use it with `yolo val` afterwards.")
        if RANK != -1 and not distributed.is_initialized():
            if self.device.type == "cuda":
                listed = self.args.device.split(",")
                self.device = torch.device("cuda", int(listed[LOCAL_RANK]) if len(listed) > 1 else LOCAL_RANK)
                torch.cuda.set_device(self.device)
            nccl = self.device.type == "cuda" and distributed.is_nccl_available()
            distributed.init_process_group("nccl" if nccl else "gloo", timeout=timedelta(hours=3))

    def _freeze(self) -> None:
        freeze, layers = self.args.freeze or [], len(self.model.model)
        frozen = range(freeze) if isinstance(freeze, int) else freeze
        if not isinstance(frozen, list | range) or any(
            str(i).split(".")[0] not in map(str, range(layers)) for i in frozen
        ):
            raise ValueError(f"freeze={freeze}: give a number of layers or a list of them, from 0 to {layers - 1}.")
        self.freeze_layer_names = [f"model.{i}." for i in frozen] + [".dfl"]
        for name, parameter in self.model.named_parameters():
            parameter.requires_grad = not any(part in name for part in self.freeze_layer_names)
        if not any(parameter.requires_grad for parameter in self.model.parameters()):
            raise ValueError(f"freeze={freeze} leaves nothing to train.")

    def _build_train_pipeline(self) -> None:
        args, rank = self.args, max(RANK, 0)
        self.stride = max(int(self.model.stride.max()), 32)
        args.imgsz = check_imgsz(args.imgsz, stride=self.stride, floor=self.stride, max_dim=1)

        def store(split: str) -> PhotoStore:
            return PhotoStore(self.photos[split], args.imgsz, args.cache, args.workers, self.device)

        self.train_loader = TrainBatches(store("train"), args, self.stride, self.device, rank, self.world_size)
        if rank == 0:
            shape = (args.imgsz, args.imgsz)
            self.test_loader = ValBatches(store(args.split), self.train_loader.batch_size, shape, self.stride)
            Validator._check_max_det(args, {args.split: self.test_loader.dataset})
            self.model.set_head_attr(max_det=args.max_det)
            self.validator = self.get_validator()

    def get_validator(self) -> Validator:
        return Validator(self.test_loader, self.save_dir, copy(self.args), self.callbacks)

    def _setup_train(self) -> None:
        args = self.args
        self._join_ranks()
        self.setup_model()
        self.inherited = self.resumed["inherited"] if self.resumed else vars(self.model).pop("inherited", [])
        self.set_model_attributes()
        self._freeze()
        self._build_train_pipeline()
        self.set_class_weights()

        precision = choose_precision(args.amp, self.device)
        self.amp = precision != torch.float32
        self.layout = torch.contiguous_format if args.channels_last is False else torch.channels_last
        self.teacher = load_teacher(args.distill_model, self.train_loader.store, self.device, precision)
        objective = Objective(self.model, args, precision, self.teacher).to(self.device, memory_format=self.layout)  # type: ignore[call-overload]
        self.loss_names = objective.names
        self.ema = ModelEMA(self.model)
        vars(objective)["average"] = self.ema.ema  # readable by losses, but not one of the objective's modules
        if args.compile:
            mode = None if args.compile is True else args.compile
            objective.network = torch.compile(objective.network, mode=mode)
        elif self.device.type == "cpu" and args.channels_last is not False:
            use_fast_gradients(objective)

        # As in stock, decay follows the true number of photos per update where nbs is not a multiple of the batch.
        decay = args.weight_decay * args.batch * batches_per_update(args.nbs, args.batch) / args.nbs
        if args.optimizer == "Muon":
            graph = args.graph and self.device.type == "cuda"
            self.optimizer = Muon(objective, args.lr0, args.momentum, decay, precision, graph)
        else:
            self.optimizer = self.build_optimizer(objective, args.optimizer, args.lr0, args.momentum, decay)
        slow_down(self.optimizer, set(map(self.model.get_parameter, self.inherited)), args.pretrained_lr)
        self.step = Step(objective, self.optimizer, self.ema, args, self.world_size)
        self.stopper, self.stop = EarlyStopping(args.patience), False
        LOGGER.info(
            f"slp-yolo: {len(self.photos['train'])} train and {len(self.photos[args.split])} {args.split} photos "
            f"at {args.imgsz} px, {str(precision).removeprefix('torch.')}. Results go to {self.save_dir}"
        )
