"""Exact rewrites of fused blocks into the forms that inference runtimes run fastest. No checkpoint holds them."""

from torch import nn
from ultralytics.nn.modules import DFL

from slp_yolo.nn import CARAFE, MSLSAM, SEAM, ShuffleStem
from slp_yolo.nn.deploy.attention import PlanarMSLSAM, PlanarSEAM
from slp_yolo.nn.deploy.decode import PlanarDFL
from slp_yolo.nn.deploy.ncnn import UnfoldedCARAFE
from slp_yolo.nn.deploy.shuffle import FoldedStem, fold_stages
from slp_yolo.nn.registry import swap


def rewrite_for_export(model: nn.Module, ncnn: bool = False) -> None:
    """Rewrite a fused model in place."""
    rewrites: dict[type, type] = {MSLSAM: PlanarMSLSAM, SEAM: PlanarSEAM, ShuffleStem: FoldedStem}
    rewrites |= {CARAFE: UnfoldedCARAFE} if ncnn else {DFL: PlanarDFL}
    model.requires_grad_(False)
    fold_stages(model.model)
    swap(model, lambda module: rewrites[type(module)](module) if type(module) in rewrites else module)
