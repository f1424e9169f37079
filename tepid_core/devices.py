"""Where networks run."""

import torch

from tepid_core.errors import TepidError


def pick_device(setting: str) -> torch.device:
    """This asks CUDA, so a process that will fork must not call it."""
    if setting == "cpu" or (setting == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = int(setting.partition(":")[2] or 0)
    if index >= torch.cuda.device_count():
        raise TepidError(
            "no_such_device",
            f"TEPID_DEVICE is {setting}, but torch sees {torch.cuda.device_count()} GPUs. "
            "Set it to auto or cpu.",
        )
    return torch.device("cuda", index)
