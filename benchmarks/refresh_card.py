"""Recomputes the `migan evaluate` section of zoo cards from the shipped weights.

With `--inception`, it also adds or recomputes the FID section of colour-image models.
"""

import argparse
import re

from common.card_metrics import compute_inception_metrics

import migan_keras as mk
from migan_keras import recipes
from migan_keras.utils import files

_REPORT_BLOCK = re.compile(r"(?<=^```text\n).*?(?=\n```$)", re.DOTALL | re.MULTILINE)
# An existing FID section, or else the empty string at its position.
_INCEPTION_SECTION = re.compile(r"^(?:## FID .*?)?(?=^## Training$)", re.DOTALL | re.MULTILINE)
_TRAINING_COST = re.compile(r"^([\d,]+) steps in [\d.]+ minutes on .*?(?=\. To reproduce)", re.M)
_INCEPTION_TEMPLATE = """## FID and Inception Score

From `migan evaluate {name} --extractor inception`. Published figures use the reference weights, so
they are only roughly comparable.

{table}
"""


def format_table(rows: dict[str, str]) -> str:
    """Returns a Markdown table of values by label."""
    lines = "".join(f"| {label} | {value} |\n" for label, value in rows.items())
    return f"| metric | value |\n|---|---|\n{lines}"


def add_inception_section(card: str, name: str, source: str | None) -> str:
    """Returns `card` with a new FID section, or unchanged unless the model is of colour images."""
    model = mk.from_preset(name)
    if model.data_spec.shape[2:] != (3,):
        print(f"{name} does not generate colour images, so its card has no FID.", flush=True)
        return card
    if not (cost := _TRAINING_COST.search(card)) or not _INCEPTION_SECTION.search(card):
        raise SystemExit(
            f"The card needs a Training section that starts with its cost. Received: name={name}"
        )
    image_count = int(cost[1].replace(",", "")) * mk.load_recipe(name).training.batch_size
    rows = compute_inception_metrics(model, source)
    rows["Training cost"] = f"{cost[0]}; {image_count / 1e6:.1f} million real images"
    section = _INCEPTION_TEMPLATE.format(name=name, table=format_table(rows))
    print(section, flush=True)
    return _INCEPTION_SECTION.sub(lambda _: section, card, count=1)


def format_report(name: str, source: str | None) -> str:
    """Returns the preset's report, titled with its recipe's source even if `source` is a copy."""
    report = mk.evaluate(name, source)
    report.title = f"{name} on {mk.load_recipe(name).data.source}"
    return str(report)


def replace_report(card: str, report: str) -> str:
    """Returns `card` with `report` as the contents of its only `text` code block."""
    result, block_count = _REPORT_BLOCK.subn(lambda _: report, card)
    if block_count != 1:
        raise SystemExit(f"Expected one text code block in the card; found {block_count}.")
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=mk.list_presets(), metavar="PRESET")
    parser.add_argument("--data", help="a local copy of the presets' data source")
    parser.add_argument("--inception", action="store_true", help="also compute FID; slow on a CPU")
    args = parser.parse_args()
    for name in args.names:
        path, report = recipes.ZOO_DIRECTORY / name / "README.md", format_report(name, args.data)
        files.write_text(path, replace_report(path.read_text("utf-8"), report))
        print(report, end="\n\n", flush=True)
        if args.inception:
            files.write_text(path, add_inception_section(path.read_text("utf-8"), name, args.data))


if __name__ == "__main__":
    main()
