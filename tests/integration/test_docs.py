import doctest
import importlib
import pkgutil
import re
import shlex
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image
from support import ROOT, create_noise_images
from table_fixtures import create_table

import migan_keras as mk
from migan_cli import commands, usage
from migan_keras import recipes

pytestmark = pytest.mark.slow

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def list_anchors(page):
    headings = re.findall("^#+ (.*)", page.read_text("utf-8"), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_resolve(page):
    if page.name == "own-images.md":  # Its Python continues from its shell commands.
        mk.export(mk.from_preset("mnist_gan"), "generator")
    exec(
        "\n".join(find_code_blocks(page, "python")).replace(
            "steps_per_epoch=600", "steps_per_epoch=2"
        ),
        {},
    )
    for text in find_code_blocks(page, "toml"):
        recipes.parse_recipe(text)
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in list_anchors(path), f"{target}#{anchor}"


def reduce_workload(name, options):
    """The flags as the page gives them, except for those that set the amount of work."""
    limits = {"count": 64, "extractor": "random"}
    if name == "train":
        limits = {"steps": 2, "minutes": None, "batch_size": 4}
    return options | {flag: value for flag, value in limits.items() if flag in options}


def test_shell_examples_run_in_order():
    for directory in ("my_photos", "more_photos", "real", "generated", "unknown"):
        Path(directory).mkdir()
        for index, image in enumerate(create_noise_images(64, (8, 8, 3), seed=len(directory))):
            Image.fromarray(image).save(f"{directory}/{index}.jpg")
    shutil.copytree("my_photos", "animals")
    for index, name in enumerate(("cat", "dog")):
        Path("animals", name).mkdir()
        shutil.move(f"animals/{index}.jpg", f"animals/{name}")
    for index, name in enumerate(("first.jpg", "second.jpg")):
        shutil.copy(f"my_photos/{index}.jpg", name)
    create_table(64).to_csv("customers.csv", index=False)
    text = "".join(block for page in PAGES for block in find_code_blocks(page, "sh"))
    lines = [tuple(shlex.split(x, comments=True)) for x in re.findall("^migan (.*)", text, re.M)]
    assert {line[0] for line in lines} == set(usage.COMMANDS)
    for name, *tokens in dict.fromkeys(lines):
        arguments, options = usage.parse(name, tokens)
        getattr(commands, name)(*arguments, **reduce_workload(name, options))
        assert Path(options.get("out") or options.get("report") or ".").exists()


def test_docstring_examples():
    names = [module.name for module in pkgutil.walk_packages(mk.__path__, "migan_keras.")]
    modules = [importlib.import_module(name) for name in names if "_backend" not in name]
    results = [doctest.testmod(m, extraglobs={"mk": mk, "np": np, "keras": keras}) for m in modules]
    assert sum(result.attempted for result in results) > 20
    assert not any(result.failed for result in results)


def test_every_flag_and_recipe_field_is_documented():
    flags = {
        flag.replace("_", "-") for command in usage.COMMANDS.values() for flag in command.flags
    }
    assert flags <= set(re.findall(r"--([\w-]+)", (ROOT / "docs/command-line.md").read_text()))
    fields = set(mk.load_recipe("quickstart").get_fields())
    assert fields <= set(re.findall(r"\w+", (ROOT / "docs/recipes.md").read_text()))
