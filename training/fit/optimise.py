"""The training loop that every network shares."""

import copy
import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from tepid_core.contract.errors import InputError
from tepid_core.models.recipe import Training
from tepid_training.fit.soap import Soap
from tepid_training.progress import progress

Batch = TypeVar("Batch")
Network = TypeVar("Network", bound=nn.Module)
OnEpoch = Callable[[int, float], None]
"""Called with each epoch and its validation loss. It may raise, to stop the training."""
CYCLE_STEPS = 1000
# Weights are averaged over about the last tenth of the steps, which removes most of their noise.
AVERAGING = 10


def optimise(
    network: Network,
    settings: Training,
    steps_per_epoch: int,
    batches: Callable[[], Iterable[Batch]],
    loss: Callable[[Batch], Tensor],
    validate: Callable[[Network], float],
    description: str,
    on_epoch: OnEpoch | None = None,
) -> float:
    """Leave `network` at its best validation loss, which may be the one before any step."""
    parameters: list[Tensor] = [p for p in network.parameters() if p.numel() and p.requires_grad]
    kind = Soap if settings.optimiser == "soap" else partial(torch.optim.AdamW, fused=True)
    optimiser = kind(parameters, settings.learning_rate, weight_decay=settings.weight_decay)
    total = settings.epochs * steps_per_epoch
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda s: _rate(s, total, settings))
    judged = copy.deepcopy(network) if settings.schedule == "decay" else network
    averages = [p for p in judged.parameters() if p.numel() and p.requires_grad]
    best, best_state, progressed = math.inf, None, 0
    with progress(description, lambda: schedule.last_epoch / total):
        for epoch in range(settings.epochs + 1):
            for batch in batches() if epoch else ():
                for weight in parameters:
                    weight.grad = None
                loss(batch).backward()
                nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
                optimiser.step()
                schedule.step()
                if judged is not network:
                    before = schedule.last_epoch - 1
                    get_ema_multi_avg_fn(before / (before + AVERAGING))(averages, parameters, None)
            with torch.no_grad():
                score = validate(judged)
            if not math.isfinite(score):
                break
            if score < best:
                if best_state is None or best - score > settings.min_improvement * abs(best):
                    progressed = epoch
                best, best_state = score, copy.deepcopy(judged.state_dict())
            if on_epoch:
                on_epoch(epoch, score)
            if epoch - progressed >= settings.patience:
                break
    if best_state is None or (not math.isfinite(score) and not progressed):
        raise InputError("diverged", "The loss is not finite. Lower training.learning_rate.")
    network.load_state_dict(best_state)
    return best


def _rate(step: int, total: int, settings: Training) -> float:
    """The learning rate, as a share of its peak."""
    if settings.schedule == "constant":
        return 1
    if settings.schedule == "cyclic":
        floor = settings.min_learning_rate / settings.learning_rate
        return floor + (1 - floor) * (1 - abs(2 * (step % CYCLE_STEPS) / CYCLE_STEPS - 1))
    return min((step + 1) / min(100, 1 + total / 20), 1 - step / total)
