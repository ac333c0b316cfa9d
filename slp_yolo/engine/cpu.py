"""What the processor offers, and settings that let training use all of it."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch


def has_bf16() -> bool:
    """Whether the processor computes in bfloat16. Autocast also accepts ones that emulate it, six times slower."""
    limited = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() in {"SSE41", "AVX", "AVX2", "AVX512_CORE"}
    return not limited and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def usable_cores() -> int:
    """This process's share of the physical cores. Past 16, these small networks gain nothing from more threads."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cores = min(allowed, psutil.cpu_count(logical=False) or allowed)
    return min(max(cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1), 16)


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Run on `count` threads, or on every usable core. Ultralytics leaves one core idle, which is half of two."""
    before = torch.get_num_threads()
    torch.set_num_threads(count or usable_cores())
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Have glibc reuse large blocks, instead of faulting each step's activations in from the kernel again."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc, trim_threshold, mmap_max = ctypes.CDLL(None), -1, -4
    libc.mallopt(trim_threshold, -1)
    libc.mallopt(mmap_max, 0)
    try:
        yield
    finally:
        libc.mallopt(trim_threshold, 64 << 20)  # where glibc's own adaptive threshold ends up
        libc.mallopt(-3, 32 << 20)  # and its mmap threshold
        libc.mallopt(mmap_max, 65536)
        libc.malloc_trim(0)
