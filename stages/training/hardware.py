"""Chooses the device, the precision and the number of loading processes."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.launch import world_size

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # glibc's malloc.h


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    workers: int  # processes that decode inputs while the network computes

    @classmethod
    def find(cls, device: str | None = None, workers: int | None = None) -> "Hardware":
        chosen = find_device(device)
        cores = max(1, (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
        if workers is None:
            # On a CPU the network is the slow part, and needs the cores itself.
            workers = min(cores, 14) if chosen.type == "cuda" else max(1, torch.get_num_threads() // 6)
        return cls(chosen, workers)

    @property
    def fast_bf16(self) -> bool:
        if self.device.type == "cuda":
            return torch.cuda.is_bf16_supported(including_emulation=False)
        # Without these instructions bf16 is emulated, and many times slower than fp32.
        capabilities = torch.cpu.get_capabilities()
        return bool(capabilities.get("amx_bf16") or capabilities.get("avx512_bf16"))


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
    products, capabilities = torch.backends.mkldnn.matmul, torch.cpu.get_capabilities()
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
