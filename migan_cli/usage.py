"""The commands, their arguments and their flags. This module does not import Keras."""

import difflib
import math
import re
from typing import Any, NamedTuple

from absl import flags

from migan_cli import overrides
from migan_cli.errors import UsageError


class Flag(NamedTuple):
    kind: str  # The suffix of the absl `DEFINE_` function.
    default: Any
    help: str


class Command(NamedTuple):
    arguments: str
    summary: str
    flags: dict[str, Flag]
    required: tuple[str, ...] = ()


def _create_output_flags(description: str) -> dict[str, Flag]:
    return {"out": Flag("string", None, description)} | _OVERWRITE_FLAG


_OVERWRITE_FLAG = {"overwrite": Flag("bool", False, "Replace an existing output.")}
_SEED_FLAG = {"seed": Flag("integer", None, "The same seed gives the same result.")}
_LABEL_FLAG = {"label": Flag("string", None, "A conditional model's class, by name or index.")}
_TRUNCATION_FLAG = {
    "truncation": Flag("float", 1.0, "Multiply random latents by this: below 1 for less variety.")
}
_IMAGE_SIZE_FLAG = {"image_size": Flag("string", None, "Scale and crop to N, or to HEIGHTxWIDTH.")}
_GRID_COUNT_FLAG = {"count": Flag("integer", 32, "The number of examples in a .png.")}
_INPUT_FLAGS = {
    "data": Flag("string", None, "The SOURCE to read."),
    "split": Flag("string", "train", "The split to read."),
    "label": Flag("string", None, "A conditional model's class for every example of --data."),
}
_EVALUATION_FLAGS = {
    "extractor": Flag(
        "string",
        None,
        "dinov2, resnet18, inception, random, or a directory of weights; dinov2@112 sets the "
        "input size. By default, dinov2 for the classifier and resnet18 for the distances.",
    ),
    "reference_fid": Flag("bool", False, "Also compute the reference FID, with torch-fidelity."),
    "reference_fid_weights": Flag(
        "string", None, "A local file of torch-fidelity's weights. Implies --reference-fid."
    ),
    "count": Flag("integer", 10_000, "The maximum number of examples in each set."),
    "pi": Flag("float", 0.5, "The prior probability of the information estimate."),
    "json": Flag("bool", False, "Print JSON instead of a table."),
    "report": Flag("string", None, "Also write this self-contained HTML page."),
} | _OVERWRITE_FLAG

COMMANDS = {
    "train": Command(
        "[RECIPE]",
        "Train a model. With no arguments: two minutes on the embedded Fashion-MNIST images.",
        {
            "data": Flag(
                "string", None, "The SOURCE to train on. Without a RECIPE, one is selected."
            ),
            "out": Flag("string", None, "The run directory; by default, under runs/."),
            "pi": Flag(
                "float",
                None,
                "Prior probability of generated data: low for sharpness, high for coverage.",
            ),
            "steps": Flag("integer", None, "Train for this many steps."),
            "minutes": Flag("float", None, "Train for this many minutes."),
            "seed": Flag("integer", None, "With --steps, the same seed gives the same model."),
            "batch_size": Flag("integer", None, "Examples per step, over all devices."),
            "generator_learning_rate": Flag(
                "float", None, "The generator's and encoder's learning rate."
            ),
            "discriminator_learning_rate": Flag(
                "float", None, "The discriminator's learning rate."
            ),
            "set": Flag("multi_string", None, "NAME=VALUE sets any recipe field. Repeatable."),
            **_IMAGE_SIZE_FLAG,
            "channels": Flag(
                "integer", None, "1 for greyscale or 3 for colour; 2 or 4 also keeps the alpha."
            ),
            "sequences": Flag("bool", False, "Read an array as N x steps x channels."),
            "encoder": Flag("bool", False, "Train an ALI, which can also encode."),
            "conditional": Flag(
                "bool",
                False,
                "Use the classes: subdirectories, or labels. For a table, name their column: "
                "--conditional NAME.",
            ),
            "column": Flag(
                "multi_string",
                None,
                "NAME=TYPE sets a table column's type: continuous, integer, datetime, categorical "
                "or ignore. Repeatable.",
            ),
            "classifier": Flag(
                "bool", False, "Learn to predict the classes, from data that is partly labelled."
            ),
            "from": Flag(
                "string",
                None,
                "Fine-tune this MODEL. The classes and the image size may differ, and "
                "--encoder may add an encoder.",
            ),
            "precision": Flag("string", None, "auto, float32, mixed_bfloat16 or mixed_float16."),
            "distribute": Flag("bool", False, "Use every device, and every machine of a cluster."),
            "profile": Flag("bool", False, "Record a profile for TensorBoard."),
            "checkpoint_seconds": Flag("float", 60.0, "The interval between checkpoints."),
        },
    ),
    "sample": Command(
        "MODEL",
        "Generate samples.",
        _create_output_flags("grid.png, samples.npz or directory/")
        | {"count": Flag("integer", 64, "The number of samples.")}
        | _SEED_FLAG
        | _LABEL_FLAG
        | _TRUNCATION_FLAG,
        ("out",),
    ),
    "evaluate": Command(
        "MODEL [MODEL...]",
        "Measure a model's quality, or several models' side by side.",
        {"data": Flag("string", None, "The real SOURCE; by default, the model's own.")}
        | _EVALUATION_FLAGS,
    ),
    "compare": Command(
        "REAL GENERATED",
        "Measure the similarity of two SOURCEs.",
        {"pile": Flag("string", None, "Estimate the generated fraction of this SOURCE.")}
        | _IMAGE_SIZE_FLAG
        | _EVALUATION_FLAGS,
    ),
    "encode": Command(
        "MODEL",
        "Write each example's latent: from an ALI's encoder, or a GAN's projection.",
        _INPUT_FLAGS | _create_output_flags("A .csv or .npz."),
        ("data", "out"),
    ),
    "project": Command(
        "MODEL",
        "Find each example's latent by gradient descent.",
        _INPUT_FLAGS
        | _create_output_flags("A .csv or .npz of latents, or a .png of examples and matches.")
        | _GRID_COUNT_FLAG
        | {
            "steps": Flag("integer", 150, "The number of gradient steps."),
            "seed": Flag("integer", 0, "The seed of a GAN's initial latents."),
        },
        ("data", "out"),
    ),
    "reconstruct": Command(
        "MODEL",
        "Encode examples and decode their latents.",
        _INPUT_FLAGS | _create_output_flags("A .png or .npz.") | _GRID_COUNT_FLAG,
        ("data", "out"),
    ),
    "score": Command(
        "MODEL",
        "Rank examples by anomaly score.",
        _INPUT_FLAGS
        | _create_output_flags("A .csv; a .png of the most anomalous images is written next to it.")
        | {
            "normal": Flag("string", None, "First calibrate on this SOURCE of held-out examples."),
            "false_positive_rate": Flag(
                "float", None, "Add a column that flags this fraction of normal examples."
            ),
            "maps": Flag("string", None, "Also write per-pixel errors: a .png or .npz."),
        },
        ("data", "out"),
    ),
    "classify": Command(
        "MODEL",
        "Write each example's predicted class, from a model trained with --classifier.",
        {name: _INPUT_FLAGS[name] for name in ("data", "split")}
        | _create_output_flags("A .csv or .npz."),
        ("data", "out"),
    ),
    "interpolate": Command(
        "MODEL [IMAGE] [IMAGE]",
        "Interpolate between two random samples, two images or two classes.",
        _create_output_flags("A .png strip or a .gif.")
        | {"steps": Flag("integer", 12, "The number of frames.")}
        | _SEED_FLAG
        | _LABEL_FLAG
        | {"to_label": Flag("string", None, "The last frame's class; --label is the first's.")}
        | _TRUNCATION_FLAG,
        ("out",),
    ),
    "export": Command(
        "MODEL",
        "Write a generator or encoder that runs without this package.",
        {
            "format": Flag(
                "string",
                None,
                "saved_model, keras, onnx or litert; by default, from the suffix of --out.",
            ),
            "part": Flag("string", "generator", "generator or encoder."),
        }
        | _create_output_flags("A .keras, .onnx or .tflite file, or a directory for a SavedModel."),
        ("out",),
    ),
    "zoo": Command(
        "[list|show|download] [NAME]", "List the models and recipes, show one, or download one.", {}
    ),
}

_HELP_FOOTER = """\
SOURCE is a directory or .zip of images, an .npz, .npy or .csv, a TFDS name, gaussians or
fashion_mnist_10k.
MODEL is a preset's name or URL, a run directory or a .keras file."""


def _format_flag(flag_name: str) -> str:
    return f"--{flag_name.replace('_', '-')}"


def format_help(name: str | None) -> str:
    """Returns the help of the command `name`, or the list of commands if `name` is `None`."""
    if name is None:
        listing = "\n".join(f"  {key:<13}{value.summary}" for key, value in COMMANDS.items())
        return f"usage: migan COMMAND [--help] ...\n\n{listing}\n\n{_HELP_FOOTER}"
    command = COMMANDS[name]
    lines = [f"usage: migan {name} {command.arguments} [flags]", "", command.summary, ""]
    column_width = max(map(len, command.flags), default=0) + 4
    for flag_name, flag in command.flags.items():
        note = " Required." if flag_name in command.required else ""
        note = note or (f" Default: {flag.default}." if flag.default else "")
        lines.append(f"  {_format_flag(flag_name):<{column_width}}{flag.help}{note}")
    return "\n".join([*lines, "", _HELP_FOOTER])


def _create_unknown_name_error(
    kind: str, name: str, known_names: list[str], fallback_hint: str
) -> UsageError:
    suffix = "-" + re.sub(r"\blr$", "learning-rate", name.lstrip("-").replace("_", "-"))
    matches = [known for known in known_names if known.endswith(suffix)]
    matches = matches or difflib.get_close_matches(name, known_names, n=1)
    hint = f"Did you mean {' or '.join(matches)}?" if matches else fallback_hint
    return UsageError(f"Unknown {kind} {name}. {hint}")


def get_command(name: str) -> Command:
    if name not in COMMANDS:
        raise _create_unknown_name_error("command", name, list(COMMANDS), "See migan --help.")
    return COMMANDS[name]


def parse(name: str, arguments: list[str]) -> tuple[list[str], dict[str, Any]]:
    """Parses the `arguments` that follow the command `name`.

    Returns:
        The positional arguments, and the value of each of the command's flags. The value of `set`
        is a dictionary of recipe fields.
    """
    command, values = get_command(name), flags.FlagValues()
    for flag_name, flag in command.flags.items():
        define_flag = getattr(flags, f"DEFINE_{flag.kind}")
        define_flag(flag_name, flag.default, flag.help, flag_values=values)
        if "_" in flag_name:
            flags.DEFINE_alias(flag_name.replace("_", "-"), flag_name, flag_values=values)
    hint = f"See migan {name} --help."
    label_column = None
    if "conditional" in command.flags:
        arguments, label_column = overrides.extract_label_column(arguments)
    try:
        positional_arguments = values([name, *arguments])[1:]
    except flags.UnrecognizedFlagError as error:
        known_flags = list(map(_format_flag, command.flags))
        if "set" in command.flags:
            hint = f"To set a recipe field, use --set NAME=VALUE. {hint}"
        raise _create_unknown_name_error("flag", f"--{error.flagname}", known_flags, hint) from None
    except flags.Error as error:
        raise UsageError(f"{error}. {hint}") from None
    placeholders = command.arguments.split()
    required_count = sum(not placeholder.startswith("[") for placeholder in placeholders)
    max_count = math.inf if command.arguments.endswith("...]") else len(placeholders)
    if not required_count <= len(positional_arguments) <= max_count:
        if "set" in command.flags and values["set"].value:
            hint = f"Each --set takes one NAME=VALUE, quoted if it has spaces. {hint}"
        raise UsageError(
            f"Expected migan {name} {command.arguments}. {hint} "
            f"Received: arguments={positional_arguments}"
        )
    options: dict[str, Any] = {flag_name: values[flag_name].value for flag_name in command.flags}
    for flag_name in command.required:
        if options[flag_name] is None:
            raise UsageError(f"--{flag_name} is required: {command.flags[flag_name].help}")
    if options.get("to_label") is not None and options["label"] is None:
        raise UsageError(f"--to-label needs --label, the class of the first frame. {hint}")
    if "set" in options:
        options["set"] = overrides.parse_assignments(options["set"] or [])
        changed_flags = [key for key, flag in command.flags.items() if options[key] != flag.default]
        overrides.reject_conflicts(options["set"], changed_flags)
        options["conditional"] = label_column or options["conditional"]
        if assignments := options.pop("column"):
            options["set"]["columns"] = overrides.parse_column_types(assignments)
    return positional_arguments, options
