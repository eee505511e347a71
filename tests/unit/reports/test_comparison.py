import json
import re

import keras
import numpy as np
import pytest
from support import build_joint_discriminator, build_mlp, build_small_gan, create_vectors

import migan_keras as mk
from migan_keras.evaluation import Extractor

pytestmark = pytest.mark.usefixtures("features_only")


def save_model(directory, source):
    model = build_small_gan()
    model.recipe_text = mk.load_recipe("gaussians_gan").replace(source=source).to_toml()
    model.save_preset(directory)
    return directory


def test_models_share_the_real_features_and_print_side_by_side():
    np.savez("data.npz", x_train=create_vectors(60), x_test=create_vectors(70, seed=1))
    extracted_rows = []

    def record_rows(rows):
        extracted_rows.extend(map(bytes, rows))
        return rows

    ali = mk.ALI(build_mlp(2, 3), build_mlp(3, 4), build_joint_discriminator(3, 2))
    models = [save_model("<b>", "data.npz"), ali]
    options = {"extractor": Extractor("identity", record_rows), "count": 80}
    comparison = mk.evaluate(models, "data.npz", **options)
    assert len(extracted_rows) == len(set(extracted_rows)) == 70 + 2 * 80
    results = json.loads(comparison.to_json())
    assert list(results) == ["<b>", "model 2"]
    assert results["<b>"] == mk.evaluate("<b>", **options).results
    distances = [f"{x['features']['frechet_distance']:.4g}" for x in results.values()]
    rows = [re.split(r"\s{2,}", line.strip()) for line in str(comparison).splitlines()]
    assert ["Frechet distance", *distances] in rows and ["<b>", "model 2"] in rows
    encoder_table = comparison.build_tables()[-1]
    assert all(row[1] == "" != row[2] for row in encoder_table.rows) and encoder_table.rows
    page = comparison.save_html("comparison.html").read_text()
    assert "<th>&lt;b&gt;</th><th>model 2</th>" in page and "<b>" not in page
    assert "model 2: Generated and real" in page


def test_incomparable_models_are_refused():
    for seed, name in enumerate("ab"):
        np.save(f"{name}.npy", create_vectors(seed=seed))
        save_model(name, f"{name}.npy")
    with pytest.raises(mk.InputError, match=r"different real data.*a='a.npy', b='b.npy'"):
        mk.evaluate(["a", "b"])
    with pytest.raises(mk.InputError, match=r"a=\(3,\), a \(2\)=\(3,\), model 3=\(4,\)"):
        mk.evaluate(["a", "a", mk.GAN(build_mlp(2, 4), build_mlp(4, 1))])
    for models in ([], [keras.Sequential()]):
        with pytest.raises(mk.InputError, match="non-empty list"):
            mk.evaluate(models)
