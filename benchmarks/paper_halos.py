"""The WDM paper's GNN and DeepSet as a lab would write them, in plain PyG and Pyro."""

import time

import numpy as np
import pyro.distributions as dist
import torch
from pyro.distributions.transforms import conditional_spline
from torch import nn
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.utils import scatter

from benchmarks.usual_stack import edges_of, moments
from tepid_core.catalog.schema import POSITION, WDM_PROPERTIES

PATIENCE = 12
"""It is charged only up to its best epoch, so the rest of the paper's 100 need not be run."""


def graphs_of(suite, radius):
    graphs = []
    for index, box in enumerate(suite):
        columns = [box[name] for name in WDM_PROPERTIES]
        omega_m, truth = (suite.parameters[name][index] for name in ("omega_m", "inverse_mass"))
        around = torch.tensor([[*moments(columns), omega_m]], dtype=torch.float32)
        nodes = torch.from_numpy(np.log10(np.column_stack(columns) + 1e-6))
        position, side = box.stack(POSITION), 1000 * box.header.box_mpc_h
        _, first, count = np.unique(box["halo_id"], return_index=True, return_counts=True)
        for start, size in zip(first[count > 4], count[count > 4], strict=True):
            points = (position[start : start + size] - position[start] + side / 2) % side
            edges = edges_of(points, radius) if radius else ()
            labels = {"y": torch.tensor([truth]).float(), "share": 1 / (count > 4).sum()}
            graphs.append(Data(nodes[start : start + size], *edges, u=around, **labels))
    return graphs


def mlp(inputs, hidden, outputs):
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def pooled(x, index, size):
    return torch.cat([scatter(x, index, 0, size, how) for how in ("sum", "mean", "max")], 1)


class Model(nn.Module):
    def __init__(self, settings, train):
        super().__init__()
        stacked = {name: torch.cat([graph[name] for graph in train]) for name in "xuy"}
        self.scaling = {name: (v.mean(0), v.std(0) + 1e-6) for name, v in stacked.items()}
        hidden, around = settings.hidden, stacked["u"].shape[1]
        widths = [(14, 3)] + [(hidden, hidden)] * (settings.layers - 1)
        self.edges = nn.ModuleList(
            mlp(2 * x + e, hidden, hidden) for x, e in widths * settings.linked
        )
        self.nodes = nn.ModuleList(
            mlp(x + 3 * hidden * settings.linked + around, hidden, hidden) for x, _ in widths
        )
        self.readout = mlp(3 * hidden + around, hidden, settings.latent)
        self.splines = nn.ModuleList(
            conditional_spline(1, settings.latent, [64], settings.flow_bins)
            for _ in range(settings.flow_layers)
        )

    def forward(self, batch):
        """The negative log posterior of each halo's true 1/m."""
        x, u, y = ((batch[name] - mean) / std for name, (mean, std) in self.scaling.items())
        edges = batch.edge_attr
        for depth, node_model in enumerate(self.nodes):
            parts = [x, u[batch.batch]]
            if self.edges:
                i, j = batch.edge_index
                edges = self.edges[depth](torch.cat([x[i], x[j], edges], 1))
                parts.append(pooled(edges, j, len(x)))
            x = node_model(torch.cat(parts, 1))
        context = self.readout(torch.cat([pooled(x, batch.batch, len(u)), u], 1))
        base = dist.Normal(torch.zeros(1), torch.ones(1))
        flow = dist.ConditionalTransformedDistribution(base, list(self.splines))
        return self.scaling["y"][1].log() - flow.condition(context).log_prob(y[:, None])[:, 0]


def history(recipe, splits):
    """Seconds from the start, and the validation loss with each simulation counting equally."""
    start, settings = time.perf_counter(), recipe.training
    torch.manual_seed(recipe.seed)
    radius = recipe.model.linked and recipe.model.link_radius
    train, validation = (graphs_of(part, radius) for part in (splits.train, splits.validation))
    model, epochs = Model(recipe.model, train), []
    optimiser = torch.optim.Adam(model.parameters(), weight_decay=settings.weight_decay)
    schedule = torch.optim.lr_scheduler.CyclicLR(
        optimiser, settings.min_learning_rate, settings.learning_rate, 500, cycle_momentum=False
    )
    checks = list(DataLoader(validation, settings.batch_size))
    for epoch in range(settings.epochs):
        for batch in DataLoader(train, settings.batch_size, shuffle=True):
            optimiser.zero_grad()
            model(batch).mean().backward()
            optimiser.step()
            schedule.step()
        with torch.no_grad():
            total = sum(float((model(batch) * batch.share).sum()) for batch in checks)
        epochs.append((time.perf_counter() - start, total / sum(g.share for g in validation)))
        if epoch - np.argmin([loss for _, loss in epochs]) >= PATIENCE:
            break
    return np.array(epochs).T
