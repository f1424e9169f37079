"""Every family on a real GPU, where there is one: trained, served, and compared with the CPU."""

import subprocess

import numpy as np
import pytest
import torch

import tepid
from tests.server.running import TEPID, running
from tests.server.test_gpu import FAMILIES, RECIPE

pytestmark = pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU")
ASTRID = {"physics": "astrid", "box_mpc_h": 25}
BUNDLED = {
    "cosmology-astrid": ("cosmology", tepid.EXAMPLE_BOX, ASTRID | {"explain": True}),
    "cosmology-astrid:1": ("cosmology", tepid.EXAMPLE_BOX, ASTRID),
    "cosmology-astrid-halo": ("cosmology", tepid.EXAMPLE_BOX, ASTRID | {"errors": 0.05}),
    "cosmology-astrid-galaxy": ("cosmology", tepid.EXAMPLE_BOX, ASTRID),
    "manifold-astrid": ("manifold", tepid.EXAMPLE_BOX, ASTRID),
    "wdm-mock": ("wdm", tepid.EXAMPLE_CATALOG, {}),
    "wdm-mock-halo": ("wdm", tepid.EXAMPLE_CATALOG, {}),
    "wdm-satellites": ("wdm", tepid.EXAMPLE_ZOOM, {"physics": "tng", "min_stellar_mass": 0}),
}


@pytest.fixture(scope="module")
def on_gpu(tmp_path_factory):
    with running(tmp_path_factory.mktemp("gpu"), {"TEPID_DEVICE": "cuda"}) as server:
        yield server


def run(server, *words):
    subprocess.run([*TEPID, *map(str, words)], env=server.program.env, check=True)


def compare(server, monkeypatch, task, source, **options):
    monkeypatch.setenv("TEPID_HOME", str(server.home))
    monkeypatch.setenv("TEPID_DEVICE", "cpu")
    options |= {"force": True, "seed": 1}
    with tepid.Client(server.url) as client:
        found, expected = (ask(task, source, **options) for ask in (client.infer, tepid.infer))
        assert found.domain.ok == expected.domain.ok
        if expected.samples:
            for name, values in expected.samples.items():
                np.testing.assert_allclose(found.samples[name], values, atol=0.01 * values.std())
        else:
            numbers = expected.rows.select_dtypes("float")
            np.testing.assert_allclose(found.rows[[*numbers]], numbers, rtol=5e-3, atol=1e-3)
    return found.device


@pytest.mark.parametrize("name", BUNDLED)
def test_a_bundled_model_answers_as_on_the_cpu(on_gpu, monkeypatch, name):
    task, source, options = BUNDLED[name]
    device = compare(on_gpu, monkeypatch, task, source, model=name, **options)
    assert device == "cuda:0" or name == "wdm-satellites"


@pytest.mark.parametrize("encoder", sorted(FAMILIES.keys() - {"formula"}))
def test_a_family_that_was_trained_there_does_too(on_gpu, monkeypatch, small_mocks, encoder):
    task, model = FAMILIES[encoder]
    recipe = on_gpu.home / f"{encoder}.toml"
    recipe.write_text(RECIPE.format(task=task, suite=small_mocks, encoder=encoder, model=model))
    run(on_gpu, "train", recipe)
    box = next(small_mocks.glob("box_*/*.hdf5"))
    assert compare(on_gpu, monkeypatch, task, box, model=encoder) == "cuda:0"
