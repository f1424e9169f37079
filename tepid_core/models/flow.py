"""Neural posterior estimation, with the checks that say when to trust it."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import nn

from tepid_core.catalog.catalog import Array, Catalog
from tepid_core.contract.options import Per
from tepid_core.features.context import Context
from tepid_core.features.examples import Examples, Features
from tepid_core.models.card import Card, EstimatorInputs, Mistake
from tepid_core.models.domain import DomainCheck, p_values
from tepid_core.models.mistakes import Reason, likely_cause
from tepid_core.models.model import Weights, export, prefixed, restore, section
from tepid_core.models.posterior import Known, PosteriorModel, Verdict
from tepid_core.networks.detector import Detector
from tepid_core.networks.embedding import SubhaloEmbedding
from tepid_core.networks.estimator import APPARENT, Estimator, FlowPosteriors, known_table
from tepid_core.networks.layers import SubhaloScaler, to_tensors
from tepid_core.networks.spline import UNCALIBRATED

EMBEDDED = "embedding."
# A withheld row is a hole in the user's table, and a catalog has thousands of rows.
THRESHOLDS: dict[Per, float] = {"catalog": 0.01, "halo": 0.001, "galaxy": 0.001}
EITHER_THRESHOLD = 1 - (1 - THRESHOLDS["catalog"]) ** 0.5
"""For a catalog's profile, and for the detector of a model that is not tolerant."""
# A tolerant detector's p-values are among input with offsets and errors, which is the harder case
# for a table. Exact input has no such margin, and the detector has most power there.
TABLE_THRESHOLD, EXACT_THRESHOLD = 0.01, 0.002
CENTRALS_THRESHOLD, FEWEST_CENTRALS = 0.2, 30
"""Less evidence is needed against a catalog that itself says that it has no satellites."""
CENTRALS_ONLY = Mistake(kind="sample", subject="a sample of centrals only")
TOGETHER_ROWS = 2048


class Networks(nn.Module):
    def __init__(
        self,
        embedding: SubhaloEmbedding | None,
        estimators: list[Estimator],
        detector: Detector | None,
    ) -> None:
        super().__init__()
        self.embedding, self.detector = embedding, detector
        self.estimators = nn.ModuleList(estimators)


class FlowModel(PosteriorModel):
    def __init__(
        self, card: Card, device: torch.device, networks: Networks, domain: DomainCheck
    ) -> None:
        super().__init__(card, device)
        self.networks, self.domain = networks, domain
        self.estimators = [e for e in networks.estimators if isinstance(e, Estimator)]

    @classmethod
    def load(cls, card: Card, weights: Weights, device: torch.device) -> Self:
        detector = None
        if mistakes := card.layout.mistakes:
            inputs = len(weights["network.detector.scale.mean"])
            conditions = weights["network.detector.widening"].shape[1] - 4
            detector = Detector(mistakes, {str(i): (0.0, 1.0) for i in range(inputs)}, conditions)
        estimators = [new_estimator(card, inputs) for inputs in card.layout.estimators]
        networks = restore(Networks(new_embedding(card), estimators, detector), weights, device)
        return cls(card, device, networks, DomainCheck(**section("domain.", weights)))

    def weights(self) -> Weights:
        return export(self.networks) | prefixed("domain.", vars(self.domain))

    def uncalibrated(self) -> Self:
        """A copy whose flows are as they were trained."""
        model = deepcopy(self)
        for flow in (estimator.flow for estimator in model.estimators):
            flow.calibration[:], flow.widening[:] = flow.calibration.new_tensor(UNCALIBRATED), 0
        return model

    def prepare(self, examples: Examples) -> Examples:
        # Halos and galaxies are embedded block by block, as they are conditioned on.
        if self.card.per != "catalog":
            return examples
        embedded = embed(self.networks.embedding, examples, whole=True)
        return with_suspicions(self.card, self.networks.detector, embedded)

    def condition(self, examples: Examples, known: Known) -> FlowPosteriors:
        estimator = next(e for e in self.estimators if known.keys() >= {*e.inputs.required})
        return estimator.condition(
            embed(self.networks.embedding, self.prepare(examples), False), known
        )

    def in_domain(self, examples: Examples) -> tuple[Array, Array]:
        found, threshold = self.domain.p_values(examples), THRESHOLDS[self.card.per]
        if self.networks.detector and self.card.per == "catalog":
            threshold = EITHER_THRESHOLD
        return found, found >= threshold

    def check(
        self, examples: Examples, catalog: Catalog, context: Context, known: Known
    ) -> Verdict:
        whole, reasons = self.card.per == "catalog", []
        found, in_domain = self.in_domain(examples)
        outside = np.flatnonzero(~in_domain)
        most_outside = 2 * len(outside) > len(examples)
        if detector := self.networks.detector:
            if not whole and not most_outside:
                # A few odd rows are withheld, and must not count against the others.
                ids = catalog["halo_id"] if self.card.per == "halo" else catalog.ids
                catalog = (
                    catalog.take(~np.isin(ids, examples.ids[outside])) if len(outside) else catalog
                )
            sample = examples if whole else self._together(catalog, context)
            sizes, scores = detector.scores(detector_examples(self.card, sample, known))
            p_value = p_values(detector.null.cpu().numpy(), scores.max(1))
            if whole:
                # The chance that the smaller of two p-values is this small.
                found = 1 - (1 - np.minimum(found, p_value)) ** 2
            tolerance, schema = float(context.tolerance[0]), self.featurizer.schema
            if p_value[0] < self._detector_threshold(catalog, tolerance):
                left = partial(self._offset_left, catalog, context, known)
                reasons.append(
                    likely_cause(detector.mistakes, sizes[0], scores[0], schema, tolerance, left)
                )
        # Far outside the training data the detector's estimates mean little, so say both.
        if most_outside and (not reasons or self._is_far(examples, outside)):
            reasons.append(Reason(self.domain.explain(examples.take(outside))))
        return Verdict(found, in_domain, reasons)

    def _offset_left(
        self, catalog: Catalog, context: Context, known: Known, names: list[str], dex: float
    ) -> float:
        """The offset that the detector finds in these columns once `dex` is taken out of them."""
        schema, detector = self.featurizer.schema, self.networks.detector
        assert detector
        mended = {
            name: schema[name].shifted(catalog[name], -dex) for name in names if name in catalog
        }
        sample = self._together(replace(catalog, columns={**catalog.columns, **mended}), context)
        sizes = detector.scores(detector_examples(self.card, sample, known))[0][0]
        return float(
            np.median(
                [sizes[detector.mistakes.index(Mistake(kind="offset", subject=n))] for n in mended]
            )
        )

    def _detector_threshold(self, catalog: Catalog, tolerance: float) -> float:
        if not self.card.recipe.tolerant:
            return EITHER_THRESHOLD
        whole = self.card.per == "catalog" and len(catalog) >= FEWEST_CENTRALS
        if (
            whole
            and "is_central" in catalog
            and catalog["is_central"].all()
            and CENTRALS_ONLY in self.card.layout.mistakes
        ):
            return CENTRALS_THRESHOLD
        return TABLE_THRESHOLD if tolerance else EXACT_THRESHOLD

    def _is_far(self, examples: Examples, rows: Array) -> bool:
        deviations = np.abs(examples.profile.values[rows] - self.domain.mean) / self.domain.std
        return bool(np.median(np.nan_to_num(deviations).max(1)) > 4)

    def _together(self, catalog: Catalog, context: Context) -> Examples:
        """The job's galaxies as one set, whose number says nothing."""
        sample = catalog.take(slice(None, None, -(-len(catalog) // TOGETHER_ROWS)))
        context = replace(context, rows=np.array([len(sample)]), count=np.array([np.nan]))
        return embed(self.networks.embedding, self.featurizer.whole_sets(sample, context), True)


@torch.inference_mode()
def embed(embedding: SubhaloEmbedding | None, examples: Examples, whole: bool) -> Examples:
    """Add the pooled embedding of each example's subhalos to its features, unless it is there.

    Only a `whole` set can show offsets and scatter, so a halo or a galaxy gets no votes on them.
    """
    if not embedding or not examples.graphs or f"{EMBEDDED}0" in examples.features.names:
        return examples
    nodes, sizes = to_tensors(embedding.scale.mean, examples.graphs.nodes, examples.graphs.sizes)
    pooled = embedding.summarise(nodes, sizes, parameters_only=not whole)
    names = [f"{EMBEDDED}{i}" for i in range(pooled.shape[1])]
    features = examples.features.beside(Features(names, pooled.cpu().numpy()))
    if not whole:
        return replace(examples, features=features)
    return replace(examples, features=with_apparent_mistakes(embedding, features), graphs=None)


def with_apparent_mistakes(embedding: SubhaloEmbedding | None, features: Features) -> Features:
    """End the features of whole sets in the size of their votes on offsets and on scatter."""
    if not (embedding and embedding.scale.errors):
        return features
    start = features.names.index(f"{EMBEDDED}0")
    end = start + sum(embedding.widths)
    sizes = embedding.apparent_mistakes(torch.from_numpy(features.values[:, start:end])).numpy()
    apparent = Features([f"{APPARENT}offsets", f"{APPARENT}scatter"], sizes)
    return Features(features.names[:end], features.values[:, :end]).beside(apparent)


def with_suspicions(card: Card, detector: Detector | None, sets: Examples) -> Examples:
    """Add to whole sets how near they come to being refused, unless that is there.

    The posterior can then be wider for such input, and lean less on a doubtful count.
    """
    names = [f"{APPARENT}mistake", f"{APPARENT}count"]
    if not (card.recipe.tolerant and detector) or names[0] in sets.features.names:
        return sets
    sizes, scores = detector.scores(detector_examples(card, sets, {}))
    count = detector.mistakes.index(Mistake(kind="count"))
    excess = [np.clip(score - 1, 0, 4) for score in (scores.max(1), scores[:, count])]
    added = np.column_stack([excess[0], excess[1] * np.sign(sizes[:, count])])
    return replace(sets, features=sets.features.beside(Features(names, added.astype(np.float32))))


def detector_examples(card: Card, sets: Examples, known: Mapping[str, Array | float]) -> Examples:
    """Whole, embedded sets, with the features and conditions that a detector reads."""
    if not card.recipe.tolerant:
        return replace(sets, features=sets.profile)
    embedded = [i for i, name in enumerate(sets.features.names) if name.startswith(EMBEDDED)]
    names, columns = list(card.knowable), known_table(known, card.knowable, len(sets))
    for column, name in zip(columns.T, names, strict=True):
        # Galaxies respond to a parameter's ratios, where it has any.
        column[:] = np.log(column.clip(1e-30)) if card.prior[name][0] > 0 else column
    features = sets.profile.beside(Features(names, columns.astype(np.float32))).beside(
        Features([sets.features.names[i] for i in embedded], sets.features.values[:, embedded])
    )
    given = Features(names, np.isfinite(columns).astype(np.float32))
    return replace(sets, features=features, conditions=sets.conditions.beside(given))


def _node_scaler(card: Card) -> SubhaloScaler:
    errors = len(card.recipe.model.properties) * card.recipe.tolerant
    return SubhaloScaler(card.scaling.subhalo_features, errors)


def new_embedding(card: Card) -> SubhaloEmbedding | None:
    """An untrained embedding of the size that the card says, if the model has one."""
    settings = card.recipe.flow and card.recipe.flow.embedding
    if not settings:
        return None
    return SubhaloEmbedding(settings, _node_scaler(card), card.layout.embedded_parameters)


def new_estimator(card: Card, inputs: EstimatorInputs) -> Estimator:
    """An untrained estimator of the size that the card says."""
    assert card.recipe.flow
    return Estimator(
        card.recipe.flow,
        {name: card.prior[name] for name in card.recipe.targets},
        {name: card.prior[name] for name in inputs.names},
        inputs,
        card.scaling.features,
        None if card.per == "catalog" else _node_scaler(card),
        card.layout.conditions,
        card.layout.linear_paths,
    )
