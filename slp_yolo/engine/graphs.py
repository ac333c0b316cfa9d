"""Replays a function of tensors as a CUDA graph, so that its hundreds of kernel launches cost one."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from ultralytics.utils import LOGGER

EAGER_CALLS = 2  # before capture, for cuDNN to choose kernels and for gradients to be allocated
MOST_GRAPHS = 32


class Replay:
    """Calls `function`, eagerly at first and then from one graph per set of input shapes.

    The eager calls are real calls and a capture executes nothing, so each call takes effect exactly once. Results are
    copies, which no later call overwrites. If capture fails, it says so once and stays eager.
    """

    def __init__(self, function: Callable[..., Sequence[Tensor]], enabled: bool) -> None:
        self.function, self.enabled = function, enabled
        self._calls: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, tuple[Any, list[Tensor], Sequence[Tensor]]] = {}

    def __call__(self, *inputs: Tensor, variant: Hashable = None) -> Sequence[Tensor]:
        """`variant` stands for whatever else changes the function's kernels."""
        if not self.enabled:
            return self.function(*inputs)
        key = (variant, *((x.shape, x.dtype) for x in inputs))
        self._calls[key] += 1
        if key not in self._graphs:
            if self._calls[key] <= EAGER_CALLS or len(self._graphs) >= MOST_GRAPHS:
                return self.function(*inputs)
            try:
                self._graphs[key] = self._capture([x.clone() for x in inputs])
            except RuntimeError as error:
                LOGGER.warning(f"CUDA graph capture failed, so the network runs eagerly: {error}")
                self.enabled = False
                return self.function(*inputs)
        graph, fixed, outputs = self._graphs[key]
        for place, x in zip(fixed, inputs, strict=True):
            place.copy_(x, non_blocking=True)
        graph.replay()
        return [output.clone() for output in outputs]

    def _capture(self, inputs: list[Tensor]) -> tuple[Any, list[Tensor], Sequence[Tensor]]:
        graph = torch.cuda.CUDAGraph()
        # Graphs run one at a time and their results are copied out at once, so they can share their memory.
        pool = next((other.pool() for other, _, _ in self._graphs.values()), None)
        # The outer stream is restored even when the capture's own exit raises. Loader threads may use CUDA meanwhile.
        with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph, pool, None, "thread_local"):
            outputs = self.function(*inputs)
        return graph, inputs, outputs
