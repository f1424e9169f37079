"""A learned summary of any number of subhalos."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from tepid_core.devices import block_rows
from tepid_core.models.recipe import Embedding
from tepid_core.networks.layers import SubhaloScaler


class SubhaloEmbedding(nn.Module):
    """A deep set, in which each subhalo gives four numbers for each simulation parameter.

    Two are its own estimate and log width. The others are a vote and that vote's log weight,
    trained so that the weighted mean over a set of subhalos estimates the parameter. A vote need
    not be a good estimate by itself, which lets it carry what shows only in an average.
    A tolerant model also votes on each property's offset and scatter.
    """

    def __init__(self, settings: Embedding, scale: SubhaloScaler, parameters: int) -> None:
        super().__init__()
        self.scale, votes = scale, parameters + 2 * scale.errors
        self.widths = [parameters, parameters, votes, votes]
        self.first = nn.Linear(scale.outputs, settings.hidden)
        self.blocks = nn.ModuleList(
            nn.Linear(settings.hidden, settings.hidden) for _ in range(settings.layers - 1)
        )
        self.last = nn.Linear(settings.hidden, sum(self.widths))

    def forward(self, scaled: Tensor) -> Tensor:
        """Of nodes that have been through `scale`."""
        rows = len(scaled)
        if torch.is_autocast_enabled("cpu"):
            # A product in half precision is compiled, and kept, for each new shape.
            scaled = nn.functional.pad(scaled, (0, 0, 0, -rows % 128))
        hidden = silu(self.first(scaled))
        for block in self.blocks:
            hidden = hidden + silu(block(hidden))
        return self.last(hidden)[:rows].float()

    def pool(self, outputs: Iterable[Tensor], sizes: Tensor) -> Tensor:
        """For each set: the mean estimate, mean log width, weighted vote and log mean weight.

        `outputs` come in blocks of rows, each of which is summed while it is in the cache.
        """
        owner = torch.arange(len(sizes), device=sizes.device).repeat_interleave(sizes)
        sums, start = self.last.bias.new_zeros(len(sizes), sum(self.widths)), 0
        for block in outputs:
            own, vote, log_weight = block.split([2 * self.widths[0], *self.widths[2:]], -1)
            weight, rows = log_weight.clamp(-20, 20).exp(), owner[start : start + len(block)]
            terms = torch.cat([own, weight * vote, weight], -1)
            sums.scatter_add_(0, rows[:, None].expand_as(terms), terms)
            start += len(block)
        estimate, log_width, vote, weight = (sums / sizes[:, None]).split(self.widths, -1)
        return torch.cat([estimate, log_width, vote / weight, weight.log()], -1)

    def apparent_mistakes(self, pooled: Tensor) -> Tensor:
        """The log RMS of the votes on offsets, and of those on scatter: (sets, 2)."""
        votes = pooled.split(self.widths, -1)[2][:, self.widths[0] :]
        return (votes.unflatten(1, (2, -1)).square().mean(-1) + 1e-3).log() / 2

    def summarise(self, nodes: Tensor, sizes: Tensor, parameters_only: bool) -> Tensor:
        outputs = (self(self.scale(block)) for block in nodes.split(2 * block_rows(nodes.device)))
        parts = self.pool(outputs, sizes).split(self.widths, -1)
        return torch.cat([p[:, : self.widths[0]] for p in parts] if parameters_only else parts, -1)
