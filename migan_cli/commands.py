"""One function per command, named after it, which converts flag values and calls the library."""

import re
from pathlib import Path
from typing import Any

import migan_keras as mk  # isort: skip  (before Keras, so that it can enable oneDNN)
from migan_keras import presets, recipes
from migan_keras.utils import files
from migan_keras.utils.console import log_message
from migan_keras.utils.errors import create_unknown_name_error

EXPECTED_ERRORS = (mk.InputError, mk.DivergenceError, OSError, MemoryError)


def _parse_image_size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d+)(?:[xX](\d+))?", text)):
        raise mk.InputError(f"--image-size must be like 64 or 48x64. Received: image_size={text!r}")
    return int(match[1]), int(match[2] or match[1])


def _parse_label(model: Any, text: str | None) -> str | int | None:
    is_index = text and text not in model.data_spec.class_names and text.isdecimal()
    return int(text) if text and is_index else text


def train(recipe: str | None = None, **options: Any) -> None:
    fields = options.pop("set")
    # Any other name would bind to a parameter of `mk.train`, or corrupt the stored recipe.
    field_names = [name for name in recipes.Recipe.list_field_names() if name != "format_version"]
    for name in fields:
        if name not in field_names:
            raise create_unknown_name_error("field", name, field_names)
    options["image_size"] = _parse_image_size(options["image_size"])
    options["start_from"] = options.pop("from")
    options = {name: value for name, value in options.items() if value is not None}
    mk.train(recipe, **options | fields)


def _save_output(function: Any, source: str, label: str | None, **options: Any) -> Any:
    model = mk.from_preset(source)
    labels: Any = _parse_label(model, label)
    if (last_label := options.pop("to_label", None)) is not None:
        labels = labels, _parse_label(model, last_label)
    return function(model, labels=labels, **options)


def sample(source: str, **options: Any) -> None:
    log_message(f"Wrote {_save_output(mk.outputs.save_samples, source, **options)}")


def encode(source: str, **options: Any) -> None:
    log_message(f"Wrote {_save_output(mk.outputs.save_encodings, source, **options)}")


def project(source: str, **options: Any) -> None:
    log_message(f"Wrote {_save_output(mk.outputs.save_projections, source, **options)}")


def reconstruct(source: str, **options: Any) -> None:
    log_message(f"Wrote {_save_output(mk.outputs.save_reconstructions, source, **options)}")


def score(source: str, **options: Any) -> None:
    for name, value in _save_output(mk.outputs.save_scores, source, **options)[:10]:
        print(f"{value:.4f}  {name if name.isprintable() else ascii(name)}")


def classify(source: str, **options: Any) -> None:
    log_message(f"Wrote {mk.outputs.save_predictions(mk.from_preset(source), **options)}")


def interpolate(source: str, *endpoints: str, **options: Any) -> None:
    path = _save_output(mk.outputs.save_interpolation, source, ends=endpoints, **options)
    log_message(f"Wrote {path}")


def export(source: str, **options: Any) -> None:
    log_message(f"Wrote {mk.export(mk.from_preset(source), **options)}")


def _run_evaluation(
    function: Any, *sources: Any, json: bool, report: str | None, overwrite: bool, **options: Any
) -> None:
    report_path = report and files.validate_overwrite(report, overwrite)
    is_requested, weights_path = options.pop("reference_fid"), options.pop("reference_fid_weights")
    if is_requested or weights_path:
        options["reference_fid"] = weights_path or True
    result = function(*sources, **options)
    print(result.to_json() if json else result)
    if report_path:
        log_message(f"Wrote {result.save_html(report_path, overwrite)}")


def evaluate(*sources: str, **options: Any) -> None:
    _run_evaluation(mk.evaluate, list(sources) if len(sources) > 1 else sources[0], **options)


def compare(real: str, generated: str, image_size: str | None, **options: Any) -> None:
    _run_evaluation(
        mk.compare, real, generated, image_size=_parse_image_size(image_size), **options
    )


def _format_zoo_listing() -> str:
    names, preset_names = mk.list_recipes(), mk.list_presets()
    width = max(map(len, names)) + 2
    rows = {name: f"  {name:<{width}}{mk.load_recipe(name).description}" for name in names}
    return "\n".join(
        [
            "Pretrained models (migan sample NAME):",
            *(row for name, row in rows.items() if name in preset_names),
            "",
            "Recipes without weights (migan train NAME):",
            *(row for name, row in rows.items() if name not in preset_names),
        ]
    )


def zoo(action: str = "list", name: str | None = None) -> None:
    if action not in ("list", "show", "download"):
        raise create_unknown_name_error("action", action, ("list", "show", "download"))
    if action == "list":
        print(_format_zoo_listing())
    elif name is None:
        raise mk.InputError(f"NAME is required: migan zoo {action} NAME.")
    elif action == "download":
        print(presets.locate_preset(name, refresh=True))
    else:
        card_path = Path(recipes.ZOO_DIRECTORY, name, "README.md")
        print(
            card_path.read_text("utf-8") if card_path.exists() else mk.load_recipe(name).to_toml()
        )
