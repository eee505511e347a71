"""Trains with the default settings on four kinds of user data, and evaluates the results."""

import tempfile
from pathlib import Path

import common
import numpy as np
from common import workloads
from common.reference_classifier import ReferenceClassifier
from PIL import Image, ImageDraw, ImageFont
from sklearn.datasets import load_breast_cancer

import migan_keras as mk

CASES = ("cars", "cars-unaugmented", "emoji", "mnist", "vectors")
EMOJI_FONT = "/usr/share/fonts/truetype/noto/NotoColorEmoji.ttf"
EMOJI_CODE_POINTS = [*range(0x2600, 0x27C0), *range(0x1F300, 0x1FAFF)]
FEATURE_METRICS = ("frechet_distance", "precision", "recall", "coverage")
CAR_LABEL = 1
TRAINING_CAR_COUNT = 1000


def load_cars(source: str) -> np.ndarray:
    data = mk.load_data(source, labels=True)
    return np.asarray(data.examples)[data.labels == CAR_LABEL]


def write_cars(directory: Path, source: str) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(load_cars(source)[:TRAINING_CAR_COUNT]):
        Image.fromarray(image).save(directory / f"car {index}.jpg", quality=95)
    return directory


def write_emoji(directory: Path, font_file: str) -> Path:
    """Writes every single-character emoji of `font_file`, at 64 px with transparency."""
    directory.mkdir(parents=True, exist_ok=True)
    font = ImageFont.truetype(font_file, 109)  # The font has bitmaps only at size 109.
    for code_point in EMOJI_CODE_POINTS:
        image = Image.new("RGBA", (136, 136))
        ImageDraw.Draw(image).text((0, 4), chr(code_point), font=font, embedded_color=True)
        if image.getbbox():
            image.resize((64, 64), Image.Resampling.LANCZOS).save(directory / f"{code_point:x}.png")
    return directory


def write_vectors(path: Path) -> Path:
    np.save(path, load_breast_cancer().data)
    return path


def main() -> None:
    parser = common.create_parser(__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--cifar10", default="cifar10", help="a data source with labels")
    parser.add_argument("--mnist", default="mnist")
    parser.add_argument("--font", default=EMOJI_FONT, help="Noto Color Emoji")
    args = parser.parse_args()
    rows = []
    for case in ["vectors"] if args.quick else args.cases:
        with tempfile.TemporaryDirectory() as directory:
            if case.startswith("cars"):
                data = write_cars(Path(directory), args.cifar10)
            elif case == "emoji":
                data = write_emoji(Path(directory), args.font)
            else:
                data = args.mnist if case == "mnist" else write_vectors(Path(directory, "data.npy"))
            overrides: common.Row = {"augment": False} if case == "cars-unaugmented" else {}
            if args.quick:
                overrides |= workloads.QUICK_FIELDS | {"steps": 2}
            model = mk.train(data=data, out=args.out / case, **overrides)
            results = mk.evaluate(model, data, count=100 if args.quick else 2000).results
        row = {"case": case, "steps": model.step, "bits": results["information"]["bits"]}
        row |= {name: results["features"][name] for name in FEATURE_METRICS}
        row |= {name: results["memorisation"][name] for name in ("sample_copies", "memorised")}
        if case.startswith("cars"):
            held_out_cars = load_cars(args.cifar10)[TRAINING_CAR_COUNT:]
            samples = model.sample(len(held_out_cars), seed=0)
            row["held-out distance"] = mk.feature_metrics(held_out_cars, samples).frechet_distance
            metrics = ReferenceClassifier(args.cifar10).compute_metrics(
                samples, real_images=held_out_cars
            )
            row["classifier distance"] = metrics["frechet_distance"]
        elif case == "mnist":
            metrics = ReferenceClassifier(args.mnist).compute_metrics(model.sample(10_000, seed=0))
            row |= {"classifier distance": metrics.pop("frechet_distance")} | metrics
        rows.append(row)
    common.publish_results("own_data", args.out, runs=rows)


if __name__ == "__main__":
    main()
