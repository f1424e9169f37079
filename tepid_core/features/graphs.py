"""Halos as graphs: all the halos of a catalog are grouped and linked in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy.spatial import cKDTree

from tepid_core.catalog.catalog import Array, Catalog
from tepid_core.catalog.halos import central_rows
from tepid_core.contract.errors import LimitError

SELF_LOOP = np.array([0, 1, 0], np.float32)


@dataclass(frozen=True)
class Graphs:
    """Sets of subhalos laid end to end. Edges are sorted by graph and index within their own."""

    nodes: Array
    sizes: Array
    edges: Array
    edge_features: Array
    edge_counts: Array
    offsets: Array
    """What `link` was given, so that they can be linked at another radius. Else no column."""

    @classmethod
    def unlinked(cls, nodes: Array, sizes: Array) -> "Graphs":
        no_edges = np.zeros((0, 2), np.int32), np.zeros((0, 3), np.float32)
        return cls(nodes, sizes, *no_edges, np.zeros_like(sizes), np.zeros((len(nodes), 0)))

    @classmethod
    def concatenate(cls, parts: Sequence["Graphs"]) -> "Graphs":
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    @cached_property
    def _starts(self) -> tuple[Array, Array]:
        return starts_of(self.sizes), starts_of(self.edge_counts)

    def take(self, graphs: Array) -> "Graphs":
        first_node, first_edge = self._starts
        nodes = runs(first_node[graphs], self.sizes[graphs])
        edges = runs(first_edge[graphs], self.edge_counts[graphs])
        return Graphs(
            self.nodes[nodes],
            self.sizes[graphs],
            self.edges[edges],
            self.edge_features[edges],
            self.edge_counts[graphs],
            self.offsets[nodes],
        )


def starts_of(sizes: Array) -> Array:
    return np.cumsum(sizes) - sizes


def runs(starts: Array, sizes: Array) -> Array:
    """The rows of these runs, one after another."""
    return np.arange(sizes.sum()) + np.repeat(starts - starts_of(sizes), sizes)


def group_halos(catalog: Catalog, min_subhalos: int) -> tuple[Catalog, Array]:
    """Put each halo's subhalos together, halos in the order of their centrals, with their sizes."""
    central = central_rows(catalog)
    sizes = np.bincount(central, minlength=len(catalog))
    rows = np.flatnonzero(sizes[central] >= min_subhalos)
    rows = rows[np.argsort(central[rows], kind="stable")]
    return catalog.take(rows), sizes[sizes >= min_subhalos]


def link(nodes: Array, sizes: Array, offsets: Array, radius: float, max_edges: int) -> Graphs:
    """Join each subhalo to itself, and both ways to all in its halo within `radius`.

    An edge from i to j carries |d|/radius, n_i.n_j and n_i.d/|d|, where d runs from j to i and n
    points from the halo's centroid to the subhalo. `offsets` are positions from the central.
    """
    starts = starts_of(sizes)
    halo = np.repeat(np.arange(len(sizes)), sizes)
    # A fourth coordinate holds the halos apart, so that one tree serves them all. With gaps wider
    # than any halo, the tree splits between halos before it splits within one.
    gap = 2 * radius + np.ptp(offsets)
    points = np.column_stack([offsets, gap * halo])
    tree = cKDTree(points, leafsize=32, compact_nodes=False, balanced_tree=False)
    if (sizes**2).sum() > max_edges and (needed := tree.count_neighbors(tree, radius)) > max_edges:
        raise LimitError(
            "too_many_edges",
            f"These halos need {needed:,} edges at the model's linking radius of {radius:g} kpc/h, "
            f"and the limit is {max_edges:,}. Send fewer halos, or raise TEPID_MAX_EDGES.",
        )
    i, j = tree.query_pairs(radius, output_type="ndarray").T
    centroids = np.add.reduceat(offsets, starts) / sizes[:, None]
    outward, _ = _directions(offsets - centroids[halo])
    at_i, at_j = outward[i], outward[j]
    along, length = _directions(offsets[i] - offsets[j])

    # Each pair one way, each pair the other way, then the loops.
    every = np.arange(len(halo))
    sources, targets = np.concatenate([i, j, every]), np.concatenate([j, i, every])
    features = np.empty((len(sources), 3), np.float32)
    features[2 * len(i) :] = SELF_LOOP
    both_ways = features[: 2 * len(i)].reshape(2, len(i), 3)
    both_ways[..., 0], both_ways[..., 1] = length / radius, _dot(at_i, at_j)
    both_ways[..., 2] = _dot(at_i, along), -_dot(at_j, along)

    order = np.argsort(targets, kind="stable")
    owners = halo[targets]
    edges = np.stack([sources - starts[owners], targets - starts[owners]], 1, dtype=np.int32)
    counts = np.bincount(owners, minlength=len(sizes))
    return Graphs(nodes, sizes, edges.take(order, 0), features.take(order, 0), counts, offsets)


def _dot(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->i", a, b)


def _directions(vectors: Array) -> tuple[Array, Array]:
    """Unit vectors and lengths. Below a parsec a direction is rounding noise, so it fades out."""
    lengths = np.sqrt(_dot(vectors, vectors))
    return vectors / np.maximum(lengths, 1e-3)[:, None], lengths
