"""What this machine is fast at."""

import ctypes
import platform

import torch

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
# A processor is fastest when a batch's activations stay in its cache.
CPU_PIXELS_A_BATCH, GPU_PIXELS_A_BATCH = 32 * 224**2, 256 * 224**2


def has_fast_bf16(device: torch.device) -> bool:
    """Emulated bf16 is slower than fp32, so ask for the instructions themselves."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def inference_precision(asked: str, device: torch.device) -> str:
    return asked if asked != "auto" else "bf16" if has_fast_bf16(device) else "fp32"


def images_a_batch(image_size: int, device: torch.device) -> int:
    pixels = CPU_PIXELS_A_BATCH if device.type == "cpu" else GPU_PIXELS_A_BATCH
    return max(1, min(256, pixels // image_size**2))


def keep_freed_memory() -> None:
    """Stop glibc from handing back each step's activations, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 256 * 2**20)
        libc.mallopt(M_TRIM_THRESHOLD, 512 * 2**20)
