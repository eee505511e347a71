"""Converts a finished run to a zoo entry: weights, figures and a model card.

The run is a run directory, or a preset directory together with the run's `run.json`.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from calibrate_zoo import calibrate_preset
from common.card_metrics import compute_card_metrics
from common.reference_classifier import ReferenceClassifier
from refresh_card import add_inception_section, format_report, format_table

import migan_keras as mk
from migan_keras import recipes
from migan_keras.models.preset_format import MANIFEST
from migan_keras.utils import plotting
from migan_keras.utils.errors import MissingLabelsError

CARD_TEMPLATE = """# {name}

{description}

{figures}

## Measurements

The output of `migan evaluate {name}`:

```text
{report}
```
{metrics_table}
## Training

{steps:,} steps in {minutes:.1f} minutes on {hardware}. To reproduce it: `migan train {name}`.\
{notes}

## Data

{credit}

## Limits

{limits}
"""
METRICS_TABLE_HEADER = """
With the benchmarks' [reference classifier](../../docs/results.md#the-reference-classifier):

"""


def _read_record(path: Path) -> dict[str, Any]:
    """Returns the content of a finished run's `run.json`."""
    if not path.is_file():
        raise SystemExit(f"There is no {path}. Pass the run's run.json with --record.")
    record = json.loads(path.read_text("utf-8"))
    if missing_keys := sorted({"recipe", "steps", "seconds", "hardware"} - record.keys()):
        raise SystemExit(
            f"The record lacks {', '.join(missing_keys)}, so it is not from a finished run of a "
            f"recipe. Received: record={path}"
        )
    return record


def _load_classifier(source: str) -> ReferenceClassifier | None:
    """Returns the reference classifier, or `None` if `source` has no labels."""
    try:
        return ReferenceClassifier(source)
    except MissingLabelsError:
        return None


def _select_checkpoint(
    run_directory: Path, source: str, classifier: ReferenceClassifier | None
) -> Any:
    """Returns `model.keras` or `best.keras`, whichever is closer to the held-out training data."""
    best = mk.from_preset(run_directory / "best.keras")
    if classifier is None:
        return best
    real = np.asarray(mk.load_data(source).hold_out()[1].examples)  # type: ignore[union-attr]

    def compute_distance(model: Any) -> float:
        metrics = classifier.compute_metrics(model.sample(10_000, 1), real_images=real)
        return metrics["frechet_distance"]

    return min((mk.from_preset(run_directory / "model.keras"), best), key=compute_distance)


def _write_figures(model: Any, source: str, output_directory: Path) -> str:
    """Writes the figures to `output_directory`, and returns the Markdown that shows them."""
    spec, caption, labels = model.data_spec, "Uncurated samples, seed 0", None
    if spec.class_names:
        caption, labels = f"{caption}, one class per row", np.arange(100) // 10
    samples = model.sample(100 if spec.is_image else 5000, 0, labels)
    figures = {"samples.png": (caption, plotting.plot_samples(samples))}
    if spec.is_image and isinstance(model, mk.ALI):
        real = mk.load_data(source, "test").examples[:20]
        pairs = plotting.create_comparison_grid(real, model.reconstruct(real), 10)
        figures["reconstructions.png"] = "The first test images, above their reconstructions", pairs
    for name, (_, image) in figures.items():
        image.save(output_directory / name, optimize=True)
    return "\n\n".join(f"{text}:\n\n![{text}]({name})" for name, (text, _) in figures.items())


def _format_training_notes(objective: Any, selected_step: int | None) -> str:
    optional_terms = {
        "a generator loss on the marginal logit of x": objective.marginal_to_generator,
        "a reconstruction loss": objective.reconstruction_weight,
        "a latent reconstruction loss": objective.latent_weight,
    }
    used_terms = " and ".join(text for text, is_used in optional_terms.items() if is_used)
    notes = []
    if selected_step is not None:
        notes.append(
            f"These weights are from step {selected_step:,}, chosen on held-out training examples."
        )
    if used_terms:
        notes.append(f"Training adds {used_terms} to the minimax objective.")
    return "".join(f"\n{note}" for note in notes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="the zoo recipe that the run followed")
    parser.add_argument("run", type=Path, help="a run directory or a preset directory")
    parser.add_argument("--record", type=Path, help="the run's run.json; by default, that in RUN")
    parser.add_argument("--data", help="a local copy of the run's data source")
    parser.add_argument("--inception", action="store_true", help="also compute FID; slow on a CPU")
    parser.add_argument("--credit", required=True, help="the data's authors and licence")
    parser.add_argument("--limits", required=True, help="the model's limitations")
    args = parser.parse_args()
    record = _read_record(args.record or args.run / "run.json")
    recipe, run_recipe = mk.load_recipe(args.name), recipes.parse_recipe(record["recipe"])
    if run_recipe.replace(source=recipe.data.source) != recipe:
        raise SystemExit(
            f"The run's recipe differs from the zoo recipe. Train with `migan train {args.name}`. "
            f"Received: run={args.run}"
        )
    source = args.data or str(run_recipe.data.source)
    output_directory = recipes.ZOO_DIRECTORY / args.name
    classifier = _load_classifier(source) if len(recipe.data.shape) == 3 else None
    if (args.run / MANIFEST).exists():  # A preset does not record its step.
        checkpoint, selected_step = mk.from_preset(args.run), None
    else:
        checkpoint = _select_checkpoint(args.run, source, classifier)
        selected_step = checkpoint.step
    checkpoint.recipe_text = recipe.to_toml()
    if isinstance(checkpoint, mk.ALI):
        calibrate_preset(checkpoint, source)
    checkpoint.save_preset(
        output_directory, half_precision=checkpoint.data_spec.is_image, overwrite=True
    )

    model = mk.from_preset(args.name)
    rows = compute_card_metrics(model, source, classifier) if classifier else {}
    card = CARD_TEMPLATE.format(
        **vars(args) | record,
        description=recipe.description,
        figures=_write_figures(model, source, output_directory),
        report=format_report(args.name, source),
        metrics_table=METRICS_TABLE_HEADER + format_table(rows) if rows else "",
        minutes=record["seconds"] / 60,
        notes=_format_training_notes(recipe.objective, selected_step),
    )
    card_path = output_directory / "README.md"
    card_path.write_text(card, encoding="utf-8")
    if args.inception:  # Last, so that an interruption leaves a valid card.
        card_path.write_text(add_inception_section(card, args.name, source), encoding="utf-8")


if __name__ == "__main__":
    main()
