"""What a lab would assemble: a form upload, Celery on Redis, h5py, PyG and zuko.

Its networks have the widths of the bundled mock models but no ensemble, and it checks nothing. They
are untrained, which does not change their speed. zuko is used because it is faster than sbi.
"""

import asyncio
import os
import shutil
import tempfile
from functools import cache

import h5py
import numpy as np
import torch
import zuko
from celery import Celery
from fastapi import FastAPI, UploadFile
from scipy.spatial import cKDTree
from torch import nn
from torch_geometric.data import Batch, Data
from torch_geometric.nn import global_add_pool, global_max_pool, global_mean_pool
from torch_geometric.utils import scatter

from tepid_core.catalog.schema import PROPERTIES, WDM_PROPERTIES

PERCENTILES = [2.5, 16, 50, 84, 97.5]
REDIS = os.environ.get("USUAL_REDIS")
celery = Celery("usual", broker=REDIS, backend=REDIS)
app = FastAPI()


def read(path, names=WDM_PROPERTIES):
    with h5py.File(path, "r") as file:
        subhalos = file["Subhalo"]
        stored = {field: subhalos[field][:] for field in {PROPERTIES[n].dataset for n in names}}
        omega_m = file["Header"].attrs["Omega0"]
    columns = []
    for p in (PROPERTIES[name] for name in names):
        values = stored[p.dataset]
        if p.component == "norm":
            values = np.linalg.norm(values, axis=1)
        elif p.component is not None:
            values = values[:, p.component]
        columns.append(values * 1e10 if p.unit == "Msun/h" else values)
    return columns, omega_m


def moments(columns):
    """The paper's: of the logarithms of non-zero values, with the zeros counted."""
    found = []
    for name, values in zip(WDM_PROPERTIES, columns, strict=True):
        logs = np.log10(values[values > 0])
        found += [logs.mean(), logs.std()] if len(logs) else [0, 0]
        if PROPERTIES[name].often_zero:
            found.append(len(values) - len(logs))
    return found


def mlp(inputs, hidden, layers):
    return zuko.nn.MLP(inputs, hidden, [hidden] * layers, nn.SiLU)


def flow(context):
    return zuko.flows.NSF(1, context, bins=8, transforms=1, hidden_features=[64])


@cache
def summary_model():
    return mlp(36, 64, 2), flow(64)


@celery.task
@torch.no_grad()
def answer(path):
    columns, omega_m = read(path)
    os.remove(path)
    encoder, head = summary_model()
    context = encoder(torch.tensor([*moments(columns), omega_m], dtype=torch.float32) / 1e4)
    samples = head(context).sample((1000,))[:, 0].numpy()
    return {
        "samples": samples.tolist(),
        "percentiles": np.percentile(samples, PERCENTILES).tolist(),
    }


@app.post("/infer")
async def infer(catalog: UploadFile):
    with tempfile.NamedTemporaryFile(delete=False) as saved:
        await asyncio.to_thread(shutil.copyfileobj, catalog.file, saved)
    job = answer.delay(saved.name)
    while not job.ready():
        await asyncio.sleep(0.01)
    return job.get()


@app.get("/health")
async def health():
    return {"status": "ok"}


def edges_of(points, radius):
    """The index and the features of one halo's edges."""
    pairs, loops = (
        cKDTree(points).query_pairs(radius, output_type="ndarray"),
        np.arange(len(points)),
    )
    i, j = np.concatenate([pairs, pairs[:, ::-1], np.tile(loops[:, None], 2)]).T
    gap, outward = points[i] - points[j], points - points.mean(0)
    length = np.linalg.norm(gap, axis=1)
    outward /= np.linalg.norm(outward, axis=1, keepdims=True)
    along = (outward[i] * gap).sum(1) / np.maximum(length, 1e-6)
    edges = np.column_stack([length / radius, (outward[i] * outward[j]).sum(1), along])
    return torch.from_numpy(np.stack([i, j])), torch.tensor(edges).float()


class HaloModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.edge, self.node = mlp(31, 32, 1), mlp(14 + 96 + 36, 32, 1)
        self.readout, self.head = mlp(96 + 36, 32, 1), flow(32)

    def forward(self, graphs, box):
        x, (i, j) = graphs.x, graphs.edge_index
        edges = self.edge(torch.cat([x[i], x[j], graphs.edge_attr], 1))
        gathered = [scatter(edges, j, 0, len(x), how) for how in ("sum", "mean", "max")]
        x = self.node(torch.cat([x, *gathered, box.expand(len(x), -1)], 1))
        pools = (global_add_pool, global_mean_pool, global_max_pool)
        pooled = torch.cat([pool(x, graphs.batch) for pool in pools], 1)
        posterior = self.head(self.readout(torch.cat([pooled, box.expand(len(pooled), -1)], 1)))
        return np.percentile(posterior.sample((1000,))[..., 0].numpy(), PERCENTILES, axis=0).T


@torch.no_grad()
def halo_table(path, model, batched):
    columns, omega_m = read(path)
    box = torch.tensor([*moments(columns), omega_m], dtype=torch.float32) / 1e4
    nodes = torch.tensor(np.log10(1 + np.column_stack(columns)), dtype=torch.float32)
    with h5py.File(path, "r") as file:
        position, side = file["Subhalo/SubhaloPos"][:], file["Header"].attrs["BoxSize"]
        first, count = file["Group/GroupFirstSub"][:], file["Group/GroupNsubs"][:]
    graphs = []
    for start, size in zip(first[count > 4], count[count > 4], strict=True):
        points = (position[start : start + size] - position[start] + side / 2) % side
        graphs.append(Data(nodes[start : start + size], *edges_of(points, 50)))
    if batched:
        return model(Batch.from_data_list(graphs), box)
    return np.concatenate([model(graph, box) for graph in graphs])
