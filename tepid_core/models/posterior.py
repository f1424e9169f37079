"""What all models of posteriors share: check the input, then work through its rows in blocks."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from tepid_core.catalog.catalog import Array, Catalog
from tepid_core.catalog.checks import gap_above_cut, repeated_rows
from tepid_core.catalog.schema import ERROR
from tepid_core.contract.errors import InputError
from tepid_core.contract.limits import Limits
from tepid_core.contract.options import MassPrior
from tepid_core.contract.result import Answer, Result
from tepid_core.devices import block_rows
from tepid_core.features.context import Context
from tepid_core.features.examples import Examples
from tepid_core.features.featurizers import featurizer_for
from tepid_core.models.card import Card
from tepid_core.models.mistakes import Reason
from tepid_core.models.model import Model, NothingSelectedError
from tepid_core.models.request import Request
from tepid_core.posterior import combination, summaries
from tepid_core.posterior.combination import TARGET
from tepid_core.posterior.grid import cell_centres
from tepid_core.posterior.parameters import parameter
from tepid_core.posterior.summaries import Posteriors

Known = Mapping[str, Array | float]
# Every simulated mass function puts over a fifth of its galaxies in each dex above a cut, so among
# N galaxies the lightest is more than this many dex over N above it less than once in 3,000 tries.
LARGEST_GAP = 40
# In dex. A cut is often quoted loosely, and a resolution limit is never sharp.
ROUNDING = 0.1
LONE = (
    "Its central has no satellite that passes the cuts, unlike the training halos. Send its "
    "satellites too, with its halo_id. In a zoom, it may be a halo of the coarse region."
)


@dataclass(frozen=True)
class Verdict:
    """What a model's checks make of an input."""

    p_values: Array
    in_domain: Array
    """For each example."""
    reasons: list[Reason]
    """Against the input as a whole."""


class Examined(NamedTuple):
    catalog: Catalog
    """The rows, properties and errors that are used."""
    examples: Examples
    known: Known
    verdict: Verdict


class PosteriorModel(Model):
    def __init__(self, card: Card, device: torch.device) -> None:
        super().__init__(card, device)
        of_zooms = card.task == "wdm" and card.per == "halo" and card.recipe.selection.host_mass
        self.lone_cut = np.inf if of_zooms else 0
        """Under a lower stellar-mass cut, a central without satellites is outside the domain."""

    @abstractmethod
    def condition(self, examples: Examples, known: Known) -> Posteriors:
        """The posteriors of the targets that are not `known`."""

    @abstractmethod
    def in_domain(self, examples: Examples) -> tuple[Array, Array]:
        """Each example's p-value among the training data's, and whether it is like them."""

    @abstractmethod
    def check(
        self, examples: Examples, catalog: Catalog, context: Context, known: Known
    ) -> Verdict:
        """Test the examples, and the catalog that they were made from."""

    def prepare(self, examples: Examples) -> Examples:
        """Do once any work that `check` and `condition` share."""
        return examples

    def only_a_limit(self, examples: Examples) -> bool:
        """Whether the single example gets a limit and no posterior."""
        return False

    def offset_share(self, examined: Examined, request: Request, limits: Limits) -> float:
        """The share of the first target's variance that is due to the tolerance."""
        if not request.tolerance(self.card):
            return 0
        exact = replace(request, options=request.options.model_copy(update={"tolerance": 0}))
        rows, interval = np.arange(len(examined.examples)), np.array([0.16, 0.84])
        wide, narrow = (
            np.diff(self.tabulate(e, rows, examined.known, interval, 0, 0, None)[0][TARGET], 1, 0)
            for e in (examined.examples, self.featurize(examined.catalog, exact, limits)[2])
        )
        return float(np.clip(1 - np.median(narrow / wide) ** 2, 0, 1))

    def featurize(
        self, selected: Catalog, request: Request, limits: Limits
    ) -> tuple[Catalog, Context, Examples]:
        """The rows as the request states them, the rest of what it states, and their examples."""
        card = self.card
        catalog, cut = request.as_stated(card, selected), request.stellar_mass_cut or 0
        context = Context.of(catalog, request.tolerance(card), cut, request.options.subsample)
        examples = featurizer_for(card.recipe, card.scaling, limits)(catalog, context)
        if examples is None:
            raise NothingSelectedError
        return catalog, context, self.prepare(examples)

    def examine(self, selected: Catalog, request: Request, limits: Limits) -> Examined:
        """Make the request's examples, and test them."""
        card, cut = self.card, request.stellar_mass_cut or 0
        catalog, context, examples = self.featurize(selected, request, limits)
        known = request.known_values(card)
        verdict = self.check(examples, catalog, context, known)
        if cut < self.lone_cut:
            lone = examples.details["subhalos"] == 1
            reasons = [Reason(LONE)] if 2 * lone.sum() > len(lone) else verdict.reasons
            verdict = Verdict(verdict.p_values, verdict.in_domain & ~lone, reasons)
        # Repeated or missing rows would mislead the model's own checks about the cause.
        reasons = self._wrong_rows(selected, request) or verdict.reasons
        return Examined(catalog, examples, known, replace(verdict, reasons=reasons))

    def answer(self, selected: Catalog, request: Request, result: Result, limits: Limits) -> Answer:
        card, options = self.card, request.options
        catalog, examples, known, verdict = examined = self.examine(selected, request, limits)
        result.input.errors = {
            name: float(f"{np.mean(catalog[name + ERROR] ** 2) ** 0.5:.4g}")
            for name in result.input.properties
            if name + ERROR in catalog and catalog[name + ERROR].any()
        }
        used = examples.ids if card.per == "halo" else selected.ids
        result.input.left_out = self.left_out(request, used)
        single, combined = len(examples) == 1, options.combine and len(examples) > 1
        count = summaries.DEFAULT_SAMPLES * (single or combined)
        count = count if options.samples is None else options.samples
        posterior_count = 1 if combined else len(examples) * len(card.recipe.targets)
        summaries.check_samples(count, posterior_count, limits)
        in_domain = self._record(verdict, options.force, result)

        grid = summaries.DENSITY_GRID if single else []
        rows = np.flatnonzero(in_domain | options.force)
        quantiles, samples = self.tabulate(
            examples,
            rows,
            known,
            np.append(summaries.QUOTED, grid),
            0 if combined else count,
            result.seed,
            options.prior,
        )
        if not all(np.isfinite(values[:, rows]).all() for values in quantiles.values()):
            raise InputError("out_of_domain", f"{card.reference} is undefined for this input.")
        samples |= {m: 1 / v for n, v in samples.items() if (m := parameter(n).reciprocal)}
        result.answers, result.box_statistics = len(examples), examples.box_statistics or None
        if TARGET in quantiles and (single or combined):
            fitted = sum(len(card.splits.get(part, ())) for part in ("train", "validation"))
            offsets = self.offset_share(examined, request, limits)
            result.shared_variance = offsets + (1 - offsets) * summaries.training_share(fitted)
        table = None
        if card.per != "catalog":
            table = {**catalog.row_ids(examples.ids, card.per), "in_domain": in_domain}
            table |= examples.details | summaries.columns(quantiles, card.priors, options.prior)
            result.input.rows_used = int(np.sum(table.get("subhalos", len(examples))))

        def log_prob(values: Mapping[str, Array]) -> Array:
            return self.log_prob(examples, rows, known, options.prior, values)

        if combined and table:
            cells = {TARGET: cell_centres(card.prior[TARGET])[:, None]}
            likelihoods = self.log_prob(examples, rows, known, None, cells).T[rows]
            result.notes += combination.notes_on(result.input.known)
            if withheld := len(examples) - len(rows):
                result.notes.append(f"Halos outside the domain are not combined ({withheld:,}).")
            prior = card.priors[TARGET]
            return combination.combine(result, table, likelihoods, prior, count, options.force)

        answered = {name: values[:5, rows] for name, values in quantiles.items()}
        result.notes += summaries.edge_notes(answered, card.priors)
        if not single:
            combinable = TARGET in quantiles and bool(self.lone_cut) and not catalog.header.exact
            result.notes.append(
                "Answers from one box are not independent: do not multiply or average them."
                + " If each halo is its own zoom, of one WDM mass, ask with combine." * combinable
            )
            return Answer(result, table, {"id": examples.ids, **samples} if count else {}, log_prob)

        samples = {name: values[0] for name, values in samples.items()}
        only = {name: values[:, 0] for name, values in quantiles.items()}
        result.posteriors = summaries.describe(only, samples, card.priors, options.prior)
        if self.only_a_limit(examples):
            samples = {}
            for posterior in result.posteriors.values():
                posterior.samples, posterior.percentiles, posterior.limit_only = [], {}, True
        result.notes += summaries.limit_notes(result.posteriors)
        return Answer(result, table, samples if count else {}, log_prob)

    def tabulate(
        self,
        examples: Examples,
        rows: Array,
        known: Known,
        probabilities: Array,
        count: int,
        seed: int,
        prior: MassPrior | None,
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """By target: quantiles (probabilities, examples) and samples (examples, count).

        Both are NaN for the examples that are not in `rows`.
        """
        targets = [name for name in self.card.recipe.targets if name not in known]
        quantiles = np.full((len(targets), len(probabilities), len(examples)), np.nan)
        samples = np.full((len(targets), len(examples), count), np.nan)
        draws = len(probabilities) + count + summaries.MARGINAL_POINTS * (len(targets) > 1)
        draws += len(summaries.REWEIGHTING_GRID) * bool(prior)
        generator = np.random.default_rng(seed)
        for block in self._blocks(examples, rows, draws):
            part = examples if len(block) == len(examples) else examples.take(block)
            uniforms = generator.random((len(block), count, len(targets))).swapaxes(0, 1)
            found, drawn = summaries.quantiles_and_samples(
                self.condition(part, known), probabilities, uniforms, prior
            )
            quantiles[:, :, block], samples[:, block] = found.transpose(2, 0, 1), drawn.T
        return dict(zip(targets, quantiles, strict=True)), dict(zip(targets, samples, strict=True))

    def log_prob(
        self,
        examples: Examples,
        rows: Array,
        known: Known,
        prior: MassPrior | None,
        values: Mapping[str, Array],
    ) -> Array:
        """The joint log density of the first few targets. Many examples make the last axis."""
        targets = [name for name in self.card.recipe.targets if name not in known]
        values, jacobian = summaries.on_first_targets(values, targets)
        each = np.zeros(len(examples) if len(examples) > 1 else ())
        *columns, _ = np.broadcast_arrays(*(values[name] for name in targets[: len(values)]), each)
        points = np.stack(columns, -1).reshape(-1, len(examples), len(values))
        found = np.full(points.shape[:2], np.nan)
        for block in self._blocks(examples, rows, len(points)):
            posteriors = self.condition(examples.take(block), known)
            found[:, block] = posteriors.log_prob(points[:, block]).sum(-1)
            if prior:
                inside = points[:, block, 0].clip(*self.card.prior[targets[0]])
                total = summaries.reweighted_cdf(posteriors, prior)[-1]
                found[:, block] += np.log(inside ** summaries.POWERS[prior] / total)
        return found.reshape(columns[0].shape) + jacobian

    def _blocks(self, examples: Examples, rows: Array, draws: int) -> list[Array]:
        # A node or an edge passes through fewer layers than a row does, so more fit in the cache.
        return examples.blocks(rows, 8 * block_rows(self.device), 4 * (1 + draws // 16))

    def _record(self, verdict: Verdict, force: bool, result: Result) -> Array:
        """Refuse the input, or fill in `result.domain`. Gives each example's `in_domain`."""
        reasons = verdict.reasons
        if reasons and not force:
            raise InputError(
                "out_of_domain",
                f"This input is not like what {self.card.reference} was trained on. "
                f"{' '.join(reason.text for reason in reasons)} To answer anyway, use force.",
                list(dict.fromkeys(name for reason in reasons for name in reason.options)),
            )
        domain = result.domain
        domain.p_value = float(np.median(verdict.p_values))
        domain.reasons += [reason.text for reason in reasons]
        domain.ok = not domain.reasons
        in_domain = verdict.in_domain & domain.ok
        if self.card.per != "catalog":
            domain.rows_outside = int(np.count_nonzero(~in_domain))
        return in_domain

    def _wrong_rows(self, selected: Catalog, request: Request) -> list[Reason]:
        """Rows that come twice, and a cut that nobody declared. Neither matters to one galaxy."""
        card, found = self.card, []
        if card.per == "galaxy":
            return []
        if repeats := repeated_rows(selected, card.recipe.columns):
            text = f"{repeats:,} of its {len(selected):,} rows repeat an earlier row. Remove them."
            found.append(Reason(text))
        cuts = card.recipe.selection.stellar_mass_cuts
        cut = card.recipe.selection.min_stellar_mass
        cut = max(request.stellar_mass_cut or 0, cuts[0]) if cuts else cut
        if cut and "Mstar" in selected and len(stated := selected["Mstar"][selected["Mstar"] > 0]):
            # Centrals are left out of the count, since a sample of halos holds only massive ones.
            galaxies = len(stated) - (selected["is_central"].sum() if card.per == "halo" else 0)
            lightest = stated.min()
            gap = np.log10(lightest / cut) - ROUNDING
            own, slack = card.scaling.largest_gap, 1.5 * request.tolerance(card) + 0.005
            if (gap > slack and galaxies * gap > LARGEST_GAP) or (
                own is not None and gap_above_cut(stated, cut) > own + slack
            ):
                text = (
                    f"Mstar stops at {lightest:.3g} Msun/h, and the model counts galaxies down "
                    f"to {cut:g}. Send those too. If the masses are in Msun, give units and h."
                )
                found.append(Reason(text, ["min_stellar_mass"] if cuts else ["units", "h"]))
        return found
