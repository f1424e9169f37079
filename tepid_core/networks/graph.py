"""Encoders of halos, on PyTorch Geometric. Only models that use them pay for its import."""

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.aggr import MultiAggregation

from tepid_core.graphs import Graphs, starts_of
from tepid_core.networks.layers import ensemble_mlp
from tepid_core.recipe import Architecture

EDGE_FEATURES = 3


class SumMeanMax(MultiAggregation):
    def __init__(self) -> None:
        super().__init__(["sum", "mean", "max"])

    def combine(self, inputs: list[Tensor]) -> Tensor:
        # A cluster has hundreds of subhalos and a dwarf five. Plain sums would saturate a layer.
        total, mean, largest = inputs
        return torch.cat([total * (1 + total.abs()).rsqrt(), mean, largest], -1)


class GraphLayer(MessagePassing):
    """The paper's edge model g(v_i, v_j, e_ij) and node model f(v_i, aggregated edges, u)."""

    def __init__(self, model: Architecture, nodes: int, edges: int, features: int) -> None:
        super().__init__(aggr=SumMeanMax(), node_dim=-2)
        hidden = [model.hidden] * 2
        self.edge_model = ensemble_mlp(
            model.ensemble, [2 * nodes + edges, *hidden], model.activation
        )
        self.node_model = ensemble_mlp(
            model.ensemble, [nodes + 3 * model.hidden + features, *hidden], model.activation
        )

    def forward(self, x: Tensor, index: Tensor, edges: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
        edges = self.edge_model(_join(x[..., index[0], :], x[..., index[1], :], edges))
        gathered = self.propagate(index, edges=edges, size=(x.shape[-2],) * 2)
        return self.node_model(_join(x, gathered, u)), edges

    def message(self, edges: Tensor) -> Tensor:
        return edges


class SetLayer(nn.Module):
    """The node model without edges, f(v_i, u)."""

    def __init__(self, model: Architecture, nodes: int, edges: int, features: int) -> None:
        super().__init__()
        widths = [nodes + features, model.hidden, model.hidden]
        self.node_model = ensemble_mlp(model.ensemble, widths, model.activation)

    def forward(self, x: Tensor, index: Tensor, edges: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
        return self.node_model(_join(x, u)), edges


class GraphEncoder(nn.Module):
    def __init__(self, model: Architecture, nodes: int, features: int) -> None:
        super().__init__()
        layer = GraphLayer if model.encoder == "gnn" else SetLayer
        widths = [(nodes, EDGE_FEATURES)] + [(model.hidden, model.hidden)] * (model.layers - 1)
        self.layers = nn.ModuleList(layer(model, *width, features) for width in widths)
        self.pool = SumMeanMax()
        self.readout = ensemble_mlp(
            model.ensemble,
            [3 * model.hidden + features, model.hidden, model.latent],
            model.activation,
        )

    def forward(self, features: Tensor, x: Tensor, graphs: Graphs) -> Tensor:
        first_node = np.repeat(starts_of(graphs.sizes), graphs.edge_counts)
        owners = np.repeat(np.arange(len(features)), graphs.sizes)
        index, edges, owner = (
            torch.from_numpy(array).to(x.device)
            for array in (graphs.edges.T + first_node, graphs.edge_features, owners)
        )
        u = features[owner]
        for depth, layer in enumerate(self.layers):
            update, edges = layer(x, index, edges, u)
            x = x + update if depth else update
        pooled = self.pool(x, owner, dim_size=len(features), dim=-2)
        return self.readout(_join(pooled, features))


def _join(*parts: Tensor) -> Tensor:
    """Concatenate columns, sharing among the members those that have no axis of members."""
    leading = max((part.shape[:-1] for part in parts), key=len)
    return torch.cat([part.expand(*leading, -1) for part in parts], -1)
