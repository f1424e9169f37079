"""Choosing the CPU or a GPU, and telling their errors apart."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from tepid_core.contract.errors import TepidError

SMALL_JOB_ROWS = 30_000
KEPT_GPU_BYTES = 256 * 2**20
"""torch may keep this much unused GPU memory, so that small jobs allocate none."""
_OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|_ALLOC_FAILED|bad_alloc")

log = logging.getLogger("tepid")


@contextmanager
def threads_for(rows: int) -> Iterator[None]:
    """Run a small job on one thread, since waking others takes longer than its work."""
    usual = torch.get_num_threads()
    if usual == 1 or rows > SMALL_JOB_ROWS:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(usual)


def block_rows(device: torch.device) -> int:
    """On a CPU a block's activations should stay in the cache; a GPU wants far more at once."""
    return 2048 if device.type == "cpu" else 131072


def half_precision(device: torch.device) -> torch.autocast:
    """For training: products in bfloat16 on a CPU that has it, which are four times as fast."""
    return torch.autocast("cpu", enabled=device.type == "cpu" and _has_bfloat16())


@cache
def _has_bfloat16() -> bool:
    return any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))


@cache
def pick_device(setting: str) -> torch.device:
    """The device for TEPID_DEVICE. `auto` is the first GPU if that works, and else the CPU.

    This starts the CUDA driver, after which no forked child can use a GPU.
    """
    if setting == "cpu" or (setting == "auto" and not torch.cuda.device_count()):
        return torch.device("cpu")
    index = int(setting.partition(":")[2] or 0)
    if not (problem := _why_unusable(index)):
        return torch.device("cuda", index)
    if setting == "auto":
        log.warning("Using the CPU, because %s", problem)
        return torch.device("cpu")
    message = f"TEPID_DEVICE is {setting}, but {problem}. Set it to auto or cpu."
    raise TepidError("no_such_device", message)


def _why_unusable(index: int) -> str | None:
    """Try a GPU. torch also counts those whose driver or architecture is too old for it."""
    if index >= (count := torch.cuda.device_count()):
        return f"torch sees {count} GPUs"
    try:
        ones = torch.ones(2, 2, device=torch.device("cuda", index))
        (ones @ ones).sum().item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        cause = str(error).strip().partition("\n")[0]
        return f"a trial on GPU {index} failed ({cause})"
    return None


def is_out_of_memory(error: BaseException) -> bool:
    """On any device. The CPU's allocator and cuBLAS report it as a plain RuntimeError."""
    said = isinstance(error, RuntimeError) and _OUT_OF_MEMORY.search(str(error))
    return bool(said) or isinstance(error, MemoryError | torch.OutOfMemoryError)


def is_gpu_fault(error: BaseException) -> bool:
    """Whether CUDA or one of its libraries failed, which can leave it unusable in this process."""
    return isinstance(error, torch.AcceleratorError) or str(error).startswith("CUDA error")


def release_gpu_memory(device: str) -> None:
    """Return the memory that torch has kept from a large job, so that others can use it."""
    if device.startswith("cuda"):
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        if unused > KEPT_GPU_BYTES:
            torch.cuda.empty_cache()
