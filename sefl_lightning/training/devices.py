"""What this machine is fast at."""

import ctypes
import math
import platform
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
# A processor is fastest when a batch's activations stay in its cache.
CPU_PIXELS_A_BATCH, GPU_PIXELS_A_BATCH = 32 * 224**2, 256 * 224**2
CACHE_BYTES_A_THREAD, FEWEST_TOGETHER = 16 * 2**20, 4
# More would only queue for the interpreter.
MOST_COHORTS = 8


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


def models_together(bytes_each: int, device: torch.device) -> float:
    """How many small models are best trained in one computation."""
    if device.type != "cpu":
        return math.inf
    return max(FEWEST_TOGETHER, CACHE_BYTES_A_THREAD // bytes_each)


def cohorts_at_once(bytes_each: int, device: torch.device) -> int:
    """A small model's operations are too short to split, so each thread takes whole cohorts."""
    small = device.type == "cpu" and bytes_each <= CACHE_BYTES_A_THREAD
    return min(torch.get_num_threads(), MOST_COHORTS) if small else 1


@cache
def single_threaded_workers(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(1,))


def keep_freed_memory() -> None:
    """Stop glibc from handing back each step's activations, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 256 * 2**20)
        libc.mallopt(M_TRIM_THRESHOLD, 512 * 2**20)
