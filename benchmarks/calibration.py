"""Checks `estimate_information` and `guess_coin` on cases whose true values are known."""

import argparse
import itertools
import time
import tracemalloc
from collections.abc import Iterator
from typing import Any

import common
import numpy as np
from scipy import ndimage, stats

import migan_keras as mk
from migan_keras.evaluation.feature_store import create_classifier_store

Rows = Iterator[common.Row]

# The mean and standard deviation of each generated distribution. The real one is N(0, 1).
GENERATED_GAUSSIANS: tuple[tuple[float, float], ...] = ((0.5, 1), (1, 1), (2, 1), (4, 1), (0, 2))


def _compute_exact_bits(mean: float, sigma: float, pi: float) -> float:
    grid = np.linspace(-16, 16, 20_001)
    real, generated = stats.norm.pdf(grid), stats.norm.pdf(grid, mean, sigma)
    mixture = pi * generated + (1 - pi) * real
    return float(
        pi * stats.entropy(generated, mixture, 2) + (1 - pi) * stats.entropy(real, mixture, 2)
    )


def _measure_information(real: np.ndarray, generated: np.ndarray, **options: Any) -> common.Row:
    start_time = time.perf_counter()
    estimate = mk.estimate_information(real, generated, **options)
    seconds = time.perf_counter() - start_time
    return {"bits": estimate.bits, "low": estimate.low, "high": estimate.high, "seconds": seconds}


def check_gaussians(args: argparse.Namespace, rng: np.random.Generator) -> Rows:
    """Compares estimates with exact values, for Gaussians alone and in one of 51 columns."""
    cases = list(itertools.product((0, 50), GENERATED_GAUSSIANS, (0.1, 0.5, 0.9)))
    for noise_column_count, (mean, sigma), pi in cases[: 1 if args.quick else None]:
        real, generated = rng.normal(
            size=(2, 200 if args.quick else 20_000, 1 + noise_column_count)
        )
        generated[:, 0] = mean + sigma * generated[:, 0]
        estimate = _measure_information(real, generated, pi=pi)
        exact_bits = _compute_exact_bits(mean, sigma, pi)
        case = {"noise columns": noise_column_count, "p": f"N({mean}, {sigma}^2)", "pi": pi}
        yield {**case, "exact": exact_bits, **estimate, "error": estimate["bits"] - exact_bits}


def check_random_halves(args: argparse.Namespace, rng: np.random.Generator) -> Rows:
    """Compares random halves of 2,000 real images, whose features are extracted once."""
    image_count, trial_count = (200, 1) if args.quick else (2000, 40)
    images = np.asarray(mk.load_data(args.data).sample_subset(image_count).examples)
    store = create_classifier_store(args.extractor, images)
    estimates = [
        _measure_information(*np.split(rng.permutation(images), 2), seed=seed, extractor=store)
        for seed in range(trial_count)
    ]
    covered_count = sum(estimate["low"] <= 0 <= estimate["high"] for estimate in estimates)
    yield {"trials": trial_count, "intervals that include 0": covered_count}


def check_corruptions(args: argparse.Namespace, rng: np.random.Generator) -> Rows:
    """Compares real images with other real images that lack classes, are blurred or are noisy."""
    data, count = mk.load_data(args.data, labels=True), 100 if args.quick else 10_000
    order = rng.permutation(len(data.examples))
    images, labels = data.examples[order], np.asarray(data.labels)[order]
    real, other_images, other_labels = images[:count], images[count:], labels[count:]
    pixels = other_images[:count].astype(np.float32)

    def drop_classes(class_count: float) -> np.ndarray:
        """Drops the last `class_count` classes; a fractional class loses that fraction."""
        offsets = np.linspace(0, 1, len(other_images))[rng.permutation(len(other_images))]
        return other_images[other_labels + offsets < 10 - class_count][:count]

    def blur_images(sigma: float) -> np.ndarray:
        return ndimage.gaussian_filter(pixels, (0, sigma, sigma, 0))

    def add_noise(sigma: float) -> np.ndarray:
        return pixels + rng.normal(0, sigma, pixels.shape)

    cases: list[Any] = [("classes dropped", drop_classes, level) for level in (1.0, 2.0)]
    cases += [("blur sigma", blur_images, level) for level in (0.38, 0.42)]
    cases += [("noise sigma", add_noise, level) for level in (2, 8)]
    for name, corrupt_images, level in cases[: 1 if args.quick else None]:
        corrupted = np.rint(corrupt_images(level)).clip(0, 255).astype(np.uint8)
        estimate = _measure_information(real, corrupted, extractor=args.extractor)
        yield {"corruption": name, "level": level} | estimate


def check_mixture_proportion(args: argparse.Namespace, rng: np.random.Generator) -> Rows:
    """Estimates pi in mixtures of N(0, 1) and N(mean, 1), from 2,000 points in each set."""
    count = 200 if args.quick else 2000
    for mean, trial_count in ((2, 1),) if args.quick else ((2, 100), (0, 10)):
        covered_count, widths = 0, []
        for seed, pi in enumerate(np.linspace(0, 1, trial_count)):
            mixture_samples, real, generated = rng.normal(size=(3, count, 1))
            mixture_samples += mean * (rng.random((count, 1)) < pi)
            estimate = mk.guess_coin(mixture_samples, real, generated + mean, seed)
            covered_count += int(estimate.low <= pi <= estimate.high)
            widths.append(estimate.high - estimate.low)
        yield {
            "generated": f"N({mean}, 1)",
            "trials": trial_count,
            "covered": covered_count,
            "min width": min(widths),
            "max width": max(widths),
        }


def check_memory(args: argparse.Namespace, rng: np.random.Generator) -> Rows:
    """Measures what the feature metrics allocate beyond the features."""
    shape = (2, 200, 16) if args.quick else (2, 50_000, 512)
    real, generated = rng.standard_normal(shape, np.float32)
    tracemalloc.start()
    start_time = time.perf_counter()
    mk.evaluation.compute_frechet_distance(real, generated)
    mk.evaluation.compute_kernel_distance(real, generated)
    mk.evaluation.compute_manifold_metrics(real, generated)
    seconds, peak_bytes = time.perf_counter() - start_time, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield {"examples per set": len(real), "extra MB": peak_bytes / 2**20, "seconds": seconds}


CHECKS = {
    "gaussians": check_gaussians,
    "halves": check_random_halves,
    "corruptions": check_corruptions,
    "mixture": check_mixture_proportion,
    "memory": check_memory,
}


def main() -> None:
    parser = common.create_parser(__doc__)
    parser.add_argument("--data", default="fashion_mnist", help="images in ten classes")
    parser.add_argument("--extractor", help="the feature extractor for images")
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=list(CHECKS))
    args = parser.parse_args()
    if args.quick:
        args.data, args.extractor = "fashion_mnist_10k", "random"
    tables = {name: list(CHECKS[name](args, np.random.default_rng(0))) for name in args.checks}
    common.publish_results("calibration", args.out, None, **tables)


if __name__ == "__main__":
    main()
