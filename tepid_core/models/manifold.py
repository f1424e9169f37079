"""An autoencoder's answer: how far each galaxy lies from the manifold that it learned."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch

from tepid_core.catalog.catalog import Array, Catalog, Header
from tepid_core.catalog.schema import Property
from tepid_core.contract.errors import InputError
from tepid_core.contract.limits import Limits
from tepid_core.contract.result import Answer, Manifold, Result
from tepid_core.devices import block_rows
from tepid_core.features.summaries import transformed
from tepid_core.models.card import Card
from tepid_core.models.model import Model, Weights, export, prefixed, restore
from tepid_core.models.recipe import AutoencoderSettings
from tepid_core.models.request import Request
from tepid_core.networks.autoencoder import Autoencoder
from tepid_core.posterior.parameters import IN_HEADERS

DEFAULT_WIDTH = 5
MOST_UNUSUAL = 50
FAR_OFF, FEWEST_FOR_A_CATALOG = 80, 10
"""A catalog is off the manifold if its median galaxy is past this percentile of held-out ones."""
REFERENCE_PERCENTILES = np.linspace(0, 100, 501)


class Reconstruction(NamedTuple):
    """Of a block of galaxies, in units of each property's standard deviation."""

    latents: Array
    """All of them: (galaxies, properties)."""
    mse: Array
    """(galaxies, widths from 0)."""
    residuals: Array
    """At the chosen width: (galaxies, properties)."""


class ManifoldModel(Model):
    def __init__(self, card: Card, network: Autoencoder, mse: Array, rmse: Array) -> None:
        """Held-out galaxies have this `mse` at each width, and these percentiles of `rmse`."""
        super().__init__(card, network.mean.device)
        self.network, self.reference_mse, self.reference_rmse = network, mse, rmse

    @classmethod
    def load(cls, card: Card, weights: Weights, device: torch.device) -> Self:
        settings = card.recipe.model
        assert isinstance(settings, AutoencoderSettings)
        network = restore(Autoencoder(settings, card.scaling.features), weights, device)
        return cls(card, network, weights["reference.mse"], weights["reference.rmse"])

    def weights(self) -> Weights:
        reference = {"mse": self.reference_mse, "rmse": self.reference_rmse}
        return export(self.network) | prefixed("reference.", reference)

    def reconstruct(self, selected: Catalog, k: int) -> Iterator[Reconstruction]:
        properties, floors = self.featurizer.properties, self.featurizer.floors
        size = block_rows(self.device) // 2
        for start in range(0, len(selected), 32 * size):
            part = selected.take(slice(start, start + 32 * size))
            values = np.column_stack([transformed(part, p, floors) for p in properties])
            with torch.inference_mode():
                x = self.network.scale(torch.from_numpy(values).to(self.device))
                blocks = zip(*(self.network.measure(b, k) for b in x.split(size)), strict=True)
                arrays = [torch.cat(pieces).cpu().numpy() for pieces in blocks]
            yield Reconstruction(*arrays)

    def answer(self, selected: Catalog, request: Request, result: Result, limits: Limits) -> Answer:
        names = self.card.recipe.model.properties
        k = min(DEFAULT_WIDTH, len(names) - 1) if request.options.k is None else request.options.k
        if k > len(names):
            raise InputError(
                "invalid_option",
                f"{self.card.name} has {len(names)} latents, so k can be no more.",
                ["k"],
            )

        def percentile(errors: Array) -> Array:
            return np.interp(errors, self.reference_rmse[:, k], REFERENCE_PERCENTILES).astype(
                np.float32
            )

        rmse, standing = np.empty((2, len(selected)), np.float32)
        latents = np.empty((k, len(selected)), np.float32)
        residuals = np.empty((len(names), len(selected)), np.float32)
        total_by_width = np.zeros(len(names) + 1)
        start = 0
        for block in self.reconstruct(selected, k):
            rows = slice(start, start := start + len(block.mse))
            rmse[rows] = np.sqrt(block.mse[:, k])
            standing[rows] = percentile(rmse[rows])
            latents[:, rows], residuals[:, rows] = block.latents[:, :k].T, block.residuals.T
            total_by_width += block.mse.sum(0, np.float64)

        worst = np.argpartition(-rmse, min(MOST_UNUSUAL, len(rmse)) - 1)[:MOST_UNUSUAL]
        shown = {"id": selected.ids, "rmse": rmse, "percentile": standing}
        unusual = {"unusual_properties": _largest(names, residuals)}
        described = shown | unusual | {name: selected[name] for name in names}
        by_property = dict(zip(names, residuals, strict=True))
        result.input.left_out = self.left_out(request, selected.ids)
        result.manifold = Manifold(
            k=k,
            rmse_mean=float(rmse.mean(dtype=np.float64)),
            rmse_median=(median := float(np.median(rmse))),
            mse_by_width=(total_by_width / len(selected)).tolist(),
            reference_mse_by_width=self.reference_mse.tolist(),
            residual_mean={name: r.mean(dtype=np.float64) for name, r in by_property.items()},
            residual_rms={
                name: np.mean(r * r, dtype=np.float64) ** 0.5 for name, r in by_property.items()
            },
            percentile=float(percentile(np.array(median))),
            most_unusual=[
                {name: values.item(row) for name, values in described.items()}
                for row in worst[np.argsort(-rmse[worst])]
            ],
        )
        if len(selected) >= FEWEST_FOR_A_CATALOG:
            result.notes += self._far_off(selected.header, result.manifold.percentile)
        table = selected.row_ids(selected.ids, "galaxy")
        table |= {"in_domain": np.full(len(selected), result.domain.ok)} | shown
        table |= {f"latent_{i + 1}": values for i, values in enumerate(latents)}
        table |= {f"residual_{name}": r for name, r in by_property.items()}
        for p in self.featurizer.properties:
            logs = transformed(selected, p, self.featurizer.floors)
            logs = logs - by_property[p.name] * self.card.scaling.features[p.name][1]
            table[f"{p.name}_reconstructed"] = self.physical(p, logs)
        return Answer(result, table | unusual)

    def _far_off(self, header: Header, percentile: float) -> list[str]:
        """Say what the errors mean when the whole catalog is unlike the model's simulations."""
        ranges = self.card.recipe.data.where
        stated = {name: getattr(header, name) for name in IN_HEADERS}
        if header.omega_m and header.omega_b:
            stated["omega_b/omega_m"] = header.omega_b / header.omega_m
        causes = [
            f"The input has {name} = {value:.3g}, and the model was trained for {low:.3g} to "
            f"{high:.3g}."
            for name, (low, high) in ranges.items()
            if (value := stated.get(name)) and not low <= value <= high
        ]
        if not causes and percentile < FAR_OFF:
            return []
        meaning = (
            f"The RMSE here mostly measures how far the catalog's cosmology, feedback or physics "
            f"lies from that of {self.card.trained_on or 'the training data'}, and not how odd "
            "each galaxy is. To find odd galaxies, compare their RMSE with one another, or name a "
            "model whose training covers this catalog."
        )
        return [" ".join([*causes, meaning])]

    @torch.inference_mode()
    def decode(self, latents: Array) -> Array:
        """The transformed properties that the first k latents stand for: (galaxies, properties)."""
        network, k = self.network, latents.shape[1]
        padded = np.pad(latents.astype(np.float32), ((0, 0), (0, len(network.mean) - k)))
        blocks = torch.from_numpy(padded).to(self.device).split(block_rows(self.device))
        scaled = torch.cat([network.decode(block, k) for block in blocks])
        return (scaled * network.std + network.mean).cpu().numpy()

    def physical(self, p: Property, transformed: Array) -> Array:
        """Values in the property's unit. Its floor stands for zero, where that is physical."""
        with np.errstate(over="ignore"):
            values = p.untransformed(transformed)
        is_zero = p.often_zero and not p.signed and values <= self.featurizer.floors[p.name]
        return np.where(is_zero, 0, values)


def _largest(names: Sequence[str], residuals: Array) -> Array:
    """Each galaxy's largest residual in words, and its second if that is over half as large."""
    words = [f"{name} {side}" for name in names for side in ("low", "high")]
    phrases = np.array([[f"{a}, {b}" if a != b else a for b in words] for a in words], object)
    sizes, galaxies = np.abs(residuals), np.arange(residuals.shape[1])
    first = sizes.argmax(0)
    sizes[first, galaxies] /= 2
    first, second = (2 * i + (residuals[i, galaxies] > 0) for i in (first, sizes.argmax(0)))
    return phrases[first, second]
