"""Chooses the device, the precision and the number of loading workers."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.launch import world_size

MOST_WORKERS = 24
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # glibc's malloc.h


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    workers: int  # threads or processes that decode inputs

    @classmethod
    def find(cls, device: str | None = None, workers: int | None = None) -> "Hardware":
        chosen = find_device(device)
        return cls(chosen, _default_workers(chosen) if workers is None else workers)


def _default_workers(device: torch.device) -> int:
    if device.type == "cpu":
        return min(torch.get_num_threads(), MOST_WORKERS // 3)

    from joblib import cpu_count  # unlike the system's count, it heeds a container's or Slurm's limit

    cores = cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(max(1, cores - 1), MOST_WORKERS)


def find_device(name: str | None) -> torch.device:
    if name in (None, "auto"):
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and world_size() > 1:
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    known = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    name = "cuda:0" if name == "cuda" and len(known) > 1 else name
    if name not in known:
        raise UserError(f"This machine has no device {name!r}.", f"Give --device one of: {', '.join(known)}.")
    device = torch.device(name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    else:
        reuse_freed_memory()
    return device


@contextmanager
def fast_products() -> Iterator[None]:
    """Sends fp32 matrix products to oneDNN, which on AMD's AVX-512 is twice as fast as torch's usual MKL.

    The only switch for that is leave to round to bf16, which oneDNN takes up on matrix units (AMX) alone.
    """
    products = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    capabilities = torch.cpu.get_capabilities()
    before = products.fp32_precision
    if capabilities.get("avx512_bf16") and not capabilities.get("amx_bf16"):
        products.fp32_precision = "bf16"
    try:
        yield
    finally:
        products.fp32_precision = before


def reuse_freed_memory() -> None:
    """glibc maps fresh pages for every large tensor, and faulting them in takes half of a training step."""
    if platform.libc_ver()[0] == "glibc":
        malloc_option = ctypes.CDLL(None).mallopt
        malloc_option(M_MMAP_MAX, 0)
        malloc_option(M_TRIM_THRESHOLD, 2**31 - 1)
