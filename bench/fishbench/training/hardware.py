"""Choosing the device and precision, and setting the process up to use them fully."""

import ctypes
import os
import platform
from dataclasses import dataclass, replace

import torch

from fishbench.errors import UsageError
from fishbench.training.cpu_convolutions import adapt_convolutions
from fishbench.training.cpu_normalisation import adapt_normalisation

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    cores: int

    def autocast(self) -> torch.autocast:
        mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if mixed else None, enabled=mixed)

    def as_input(self, pixels: torch.Tensor) -> torch.Tensor:
        """(B, H, W, 3) bytes to (B, 3, H, W) floats from 0 to 1, which leaves them channels-last in memory."""
        return pixels.to(self.device).permute(0, 3, 1, 2).float().div_(255)

    def place(self, network: torch.nn.Module) -> None:
        network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if self.device.type == "cpu":
            adapt_convolutions(network)
            adapt_normalisation(network)

    def claim(self, cores: int) -> None:
        """Point the calling thread's torch work at the device and this many cores."""
        torch.get_num_threads()  # a thread's first use resets its number to the last one that any thread set
        torch.set_num_threads(cores)
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)

    def describe(self) -> str:
        kind = self.device.type
        name = torch.cuda.get_device_name(self.device) if kind == "cuda" else kind
        return f"{name}{f' x{self.cores}' if kind == 'cpu' else ''} {str(self.dtype).removeprefix('torch.')}"


def prepare_hardware(requested: str | None, *, mixed_precision: bool) -> Hardware:
    device = _device(requested)
    hardware = Hardware(device, torch.float32, _usable_cores())
    hardware.claim(hardware.cores)
    if device.type == "cpu" and platform.libc_ver()[0] == "glibc":
        # glibc returns each large tensor to the kernel, so every step would fault all its pages in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(_M_ARENA_MAX, 1)  # or each thread would keep freed memory of its own
    return replace(hardware, dtype=_half_precision(device)) if mixed_precision else hardware


def is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)  # MPS raises a plain error


def _device(requested: str | None) -> torch.device:
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    name = (requested or "auto").strip().lower()
    name = {"auto": present[0], "cuda": "cuda:0", "gpu": "cuda:0"}.get(
        name, f"cuda:{name}" if name.isdecimal() else name
    )
    if name not in present:
        raise UsageError(f"--device {requested} is not available here. Choose from: {', '.join(present)}.")
    return torch.device(name)


def _half_precision(device: torch.device) -> torch.dtype:
    """The half-precision type that the hardware computes natively. An emulated one is slower than float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32


def _usable_cores() -> int:
    """Not OMP_NUM_THREADS: importing ultralytics anywhere in the process sets that to 1."""
    if (asked := os.environ.get("BENCH_THREADS", "")).isdecimal():
        return max(int(asked), 1)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
