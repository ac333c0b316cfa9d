"""Attention maps, ECS, Grad-CAM and hidden fruit."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from ultralytics import YOLO

from slp_yolo.analysis.attention import Heat, Watcher, edge_concentration
from slp_yolo.analysis.gradcam import GradCAM
from slp_yolo.analysis.occlusion import hide_fruit
from slp_yolo.data.dataset import Photo


@given(st.integers(0, 10**6))
def test_ecs_equals_a_loop_over_cells(seed):
    rng = np.random.default_rng(seed)
    padded, extent = rng.random((24, 24)), np.array([0, 2.5, 24, 21.5])
    box = np.sort(rng.random((2, 2)), 0).flatten()
    x1, y1, x2, y2 = (int(at) for at in box * [24, 19, 24, 19] + [0, 2.5, 0, 2.5])
    outline = [(x, y) for x in range(x1, x2 + 1) for y in range(y1, y2 + 1) if x in (x1, x2) or y in (y1, y2)]
    strip = {(x + i, y + j) for x, y in outline for i in (-1, 0, 1) for j in (-1, 0, 1)}
    expected = np.mean([padded[y, x] for x, y in strip if 0 <= x < 24 and 2 <= y < 22]) / padded[2:22].mean()
    assert edge_concentration(Heat.cut(padded, extent), box) == pytest.approx(expected)


def test_the_watched_gate_is_ms_lsams_spatial_attention_at_stride_8():
    model, seen = YOLO("slpnet.yaml").model.train(), []
    watcher, block = Watcher(model), model.model[6]
    block.register_forward_pre_hook(lambda _block, inputs: seen.extend(inputs))
    with torch.no_grad():
        model(torch.rand(2, 3, 64, 96))
        gate, expected = watcher.maps["gate"], block.attend(seen[0])[1].mean(1).sigmoid()
    assert (watcher.block, gate.shape) == ("MSLSAM", (2, 8, 12))
    torch.testing.assert_close(gate / gate.mean((1, 2), True), expected / expected.mean((1, 2), True))
    watcher.close()
    assert not block._forward_hooks


def test_seam_has_a_flat_gate_and_a_stock_model_none():
    maps = {}
    for name in ("yolov8n-chili.yaml", "yolov8n.yaml"):
        model = YOLO(name).model.train()
        maps[name] = Watcher(model).maps
        with torch.no_grad():
            model(torch.rand(2, 3, 64, 96))
    assert maps["yolov8n-chili.yaml"]["gate"].std((1, 2)).max() < 1e-5
    assert {kind: level.shape for kind, level in maps["yolov8n.yaml"].items()} == {"feature": (2, 8, 12)}


class RedDetector(nn.Module):
    """One box a pixel, whose score rises with red and falls with green."""

    class Head(nn.Module):
        def forward(self, levels):
            red, green, _ = levels[0].flatten(2).unbind(1)
            at = 9.0 * torch.arange(red.shape[1])[None]
            return torch.stack((at, at, at * 0 + 2, at * 0 + 2, (4 * (red - green) - 2).sigmoid()), 1), None

    def __init__(self):
        super().__init__()
        self.model = nn.Sequential(self.Head())

    def forward(self, picture):
        return self.model([picture])


def test_grad_cam_is_the_positive_part_of_what_raises_the_kept_scores():
    picture = torch.rand(1, 3, 4, 5, generator=torch.Generator().manual_seed(0))
    evidence = picture[0, 0] - picture[0, 1]
    score, maps = (4 * evidence - 2).sigmoid(), GradCAM(RedDetector(), 0.2)(picture)
    by_cell = (score > 0.2) * score * (1 - score) * evidence
    for name, expected in (("Grad-CAM", evidence.relu()), ("HiResCAM", by_cell.relu())):
        assert maps[name] == pytest.approx((expected / expected.max()).numpy(), abs=1e-5)
    assert not GradCAM(RedDetector(), 0.99)(picture)["Grad-CAM"].any()


@given(st.integers(0, 30), st.integers(0, 30), st.integers(50, 120), st.integers(50, 120))
def test_hiding_covers_a_growing_share_of_the_box_with_background(x, y, w, h):
    photo = Photo(Path("a.jpg"), 800, 600, np.float32([[x / 400, y / 300, (x + w) / 400, (y + h) / 300]]), np.zeros(1))
    whole = torch.zeros(3, 300, 400)
    whole[:, y : y + h, x : x + w] = 1
    before = whole
    for share in (0, 0.05, 0.2, 0.5):
        pixels = whole.clone()
        hide_fruit(pixels, photo, share)
        assert (pixels <= before).all()
        assert 1 - float(pixels.sum() / whole.sum()) == pytest.approx(share, rel=0.15)
        assert pixels[0, y, x] == pixels[0, y + h - 1, x + w - 1] == 1
        before = pixels
