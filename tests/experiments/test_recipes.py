"""The recipes for the papers' own suites, on mock suites of the same designs."""

import h5py
import numpy as np
import pytest

from tepid_core.contract.errors import InputError
from tepid_core.contract.options import Options
from tepid_core.contract.settings import Settings
from tepid_core.formats.source import InputFile
from tepid_core.inference.infer import infer
from tepid_store import ModelStore
from tepid_training.recipe_files import load_recipe

BRIEF = {"training__epochs": 1}


@pytest.mark.parametrize("kind", ["moments", "histograms", "gnn", "deepset"])
def test_the_wdm_papers_models_train_on_an_index_split(tepid, home, mocks, kind):
    tepid("train", f"dreams-{kind}", "--suite", mocks / "wdm", **BRIEF)
    card = ModelStore(home).resolve(f"dreams-{kind}")
    assert card.splits["test"] == ["box_20", "box_21", "box_22", "box_23"]
    assert list(card.metrics) == ["inverse_mass|omega_m"]
    assert card.physics == "mock" and "DREAMS" not in card.trained_on + card.credit


def test_a_recipe_can_start_from_a_shipped_one(tmp_path):
    (path := tmp_path / "mine.toml").write_text('base = "dreams-gnn-fast"\n[model]\nhidden = 7')
    changes = {"name": "mine", "model.hidden": 7}
    assert load_recipe(path) == load_recipe("dreams-gnn-fast", changes)
    assert load_recipe(path).model.link_radius == load_recipe("dreams-gnn").model.link_radius
    path.write_text('base = "mine"')
    with pytest.raises(InputError, match=r"must be one of: .*dreams-gnn"):
        load_recipe(path)


def test_population_is_joint_over_the_feedback_that_the_table_names(tepid, home, mocks, tmp_path):
    brief = BRIEF | {
        "model__embedding__steps": 2,
        "model__ensemble": 1,
        "model__marginalise": "false",
    }
    rows = [line.split()[:3] for line in (mocks / "wdm/parameters.txt").read_text().splitlines()]
    (tmp_path / "bare.txt").write_text("\n".join(map(" ".join, rows)))
    targets = []
    for table in (mocks / "wdm/parameters.txt", tmp_path / "bare.txt"):
        tepid(
            "train",
            "dreams-population-fast",
            "--suite",
            mocks / "wdm",
            "--parameters",
            table,
            **brief,
        )
        targets.append(ModelStore(home).resolve("dreams-population-fast").recipe.targets)
    assert targets == [("inverse_mass", "a_sn1", "a_sn2", "a_agn1"), ("inverse_mass",)]


def test_the_cv_set_is_scaled_by_the_lh_set_unless_that_is_declined(tepid, home, mocks):
    cv, store = ("train", "camels-cv", "--suite", mocks / "cv"), ModelStore(home)
    assert "data.scale_with" in tepid(*cv, status=2)
    tepid("train", "camels-lh", "--suite", mocks / "lh", **BRIEF)
    tepid(*cv, data__scale_with=mocks / "lh", **BRIEF)
    tepid(*cv, data__scale_with="", **BRIEF)
    lh, shared, own = (
        store.resolve(n).scaling for n in ("camels-lh", "camels-cv:1", "camels-cv:2")
    )
    assert len(lh.features) == 16
    assert shared == lh != own


def test_real_magnitudes_reach_the_manifold_unchanged(tepid, home, mocks, real_data):
    tepid("train", "camels-lh", "--suite", mocks / "lh", **BRIEF)
    path = min((real_data / "subfind/tng100-2").glob("*.hdf5"))
    options = Options(model="camels-lh", physics="tng")
    answer = infer("manifold", [InputFile(path, path.name)], options, ModelStore(home), Settings())
    with h5py.File(path) as file:
        stars = 1e10 * file["Subhalo/SubhaloMassType"][:, 4]
        bands = file["Subhalo/SubhaloStellarPhotometrics"][:]
    manifold = answer.result.manifold
    assert answer.result.input.rows_used == np.count_nonzero(stars > 6.711e7)
    for galaxy in manifold.most_unusual:
        assert [galaxy[band] for band in "UKg"] == bands[galaxy["id"], [0, 3, 4]].tolist()
    # A starless subhalo's 1e37, or the logarithm of a magnitude, would be far from the mocks.
    assert max(manifold.residual_rms[band] for band in "UKg") < 1.5
