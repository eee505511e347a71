import importlib
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, build_small_model, create_noise_images

import migan_keras as mk
from migan_keras import recipes
from migan_keras.evaluation import Extractor
from migan_keras.evaluation.extractors import pretrained
from migan_keras.presets import loading
from migan_keras.recipes import recipe as recipe_module


@pytest.fixture
def import_script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


def test_refreshing_a_card_replaces_only_its_report(import_script):
    replace_report = import_script("refresh_card").replace_report
    card = (recipes.ZOO_DIRECTORY / "mnist_gan" / "README.md").read_text("utf-8")
    before, _, after = card.split("```")
    assert replace_report(card, "a\n\n\\1") == f"{before}```text\na\n\n\\1\n```{after}"


def test_a_preset_and_a_record_become_a_card_with_fid(import_script, monkeypatch):
    add_to_zoo, refresh_card = map(import_script, ("add_to_zoo", "refresh_card"))
    model = build_small_model("cifar10_gan", shape=(8, 8, 3))
    model.save_preset("preset")
    record = {"recipe": model.recipe_text, "steps": 250_000, "seconds": 90, "hardware": "a GPU"}
    Path("record.json").write_text(json.dumps(record))
    images = create_noise_images(60, (8, 8, 3))
    np.savez("data.npz", x_train=images[:35], x_test=images[35:])
    entry = Path("zoo", "tiny").absolute()
    entry.mkdir(parents=True)
    (entry / "recipe.toml").write_text(model.recipe_text)
    for module in (recipes, recipe_module, loading):
        monkeypatch.setattr(module, "ZOO_DIRECTORY", entry.parent)
    extractor = Extractor("mock", lambda x: x[:, 0, 0], compute_logits=np.zeros_like)
    monkeypatch.setattr(pretrained, "load_pretrained_extractor", lambda *_: extractor)
    monkeypatch.setattr("common.card_metrics._INCEPTION_SAMPLE_COUNT", 30)
    monkeypatch.setattr(add_to_zoo, "format_report", lambda *_: "report")
    flags = "--record record.json --data data.npz --inception --credit Credit --limits Limits"
    monkeypatch.setattr(sys, "argv", ["add_to_zoo.py", "tiny", "preset", *flags.split()])
    add_to_zoo.main()

    card = (entry / "README.md").read_text()
    samples = mk.from_preset("tiny").sample(30, seed=0)
    fid = mk.feature_metrics(images[35:], samples, extractor).frechet_distance
    for expected in (
        f"| FID | {fid:.1f} |",
        "| Inception Score | 1.00 ",
        "| Inception weights | mock; not the reference weights |",
        "| Samples | 30 |",
        "| Reference split | test, 25 images |",
        "| Training cost | 250,000 steps in 1.5 minutes on a GPU; 2.0 million real images |",
        "`migan train tiny`.\n\n## Data",
    ):
        assert expected in card
    stale_card = card.replace("| Samples | 30 |", "| Samples | 1 |")
    assert refresh_card.add_inception_section(stale_card, "tiny", "data.npz") == card
