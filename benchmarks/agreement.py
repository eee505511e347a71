"""Compares the metrics and feature extractors with their reference implementations.

`--quick` needs only prdc. A full run also needs torch-fidelity, timm and transformers.
"""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import common
import numpy as np

import migan_keras as mk
from migan_keras.evaluation import distances, extractors

# The metric's name, the value from migan-keras, and the reference value.
Comparisons = Iterator[tuple[str, Any, Any]]


def _compare_with_prdc(real: np.ndarray, generated: np.ndarray) -> Comparisons:
    import prdc

    with contextlib.redirect_stdout(io.StringIO()):
        expected = prdc.compute_prdc(real, generated, nearest_k=5)
    for name, value in distances.compute_manifold_metrics(real, generated).items():
        yield f"{name}, prdc", value, expected[name]


def _compare_with_torch_fidelity(real: np.ndarray, generated: np.ndarray) -> Comparisons:
    import torch
    from torch_fidelity import metric_fid, metric_isc, metric_kid

    tensors = [torch.as_tensor(x, dtype=torch.float64) for x in (real, generated)]
    moments = map(metric_fid.fid_features_to_statistics, tensors)
    (frechet,) = metric_fid.fid_statistics_to_metric(*moments, verbose=False).values()
    yield (
        "Frechet distance, torch-fidelity",
        distances.compute_frechet_distance(real, generated),
        frechet,
    )
    options = {"kid_subsets": 1, "kid_subset_size": len(real), "verbose": False}
    kernel = metric_kid.kid_features_to_metric(*tensors, **options)[
        "kernel_inception_distance_mean"
    ]
    yield (
        "kernel distance in one block, torch-fidelity",
        distances.compute_squared_mmd(real, generated),
        kernel,
    )
    yield (
        "kernel distance in ten blocks, torch-fidelity",
        distances.compute_kernel_distance(real, generated)[0],
        kernel,
    )
    # The same assignment to splits as in `compute_inception_score`.
    shuffled_logits = tensors[1][np.random.default_rng(0).permutation(len(generated))]
    yield (
        "Inception Score, torch-fidelity",
        np.array(mk.evaluation.compute_inception_score(generated)),
        np.array([*metric_isc.isc_features_to_metric(shuffled_logits, shuffle=False).values()]),
    )


def _compare_inception(pixels: np.ndarray) -> Comparisons:
    import timm
    import torch

    network = timm.create_model("inception_v3.tv_in1k", pretrained=True).eval()
    x = torch.as_tensor(pixels / 255, dtype=torch.float32).permute(0, 3, 1, 2)
    x = torch.nn.functional.interpolate(x, (299, 299), mode="bilinear", align_corners=False)
    mean, std = (
        torch.tensor(network.pretrained_cfg[key])[:, None, None] for key in ("mean", "std")
    )
    with torch.no_grad():
        feature_maps = network.forward_features((x - mean) / std)
        expected_features = network.forward_head(feature_maps, pre_logits=True).numpy()
        expected_logits = network.forward_head(feature_maps).numpy()
    extractor: Any = extractors.resolve_extractor("inception", pixels)
    features = extractor.extract(pixels)
    yield "inception features", features, expected_features
    yield "inception logits", extractor.compute_logits(features), expected_logits


def _compare_pretrained_features(pixels: np.ndarray) -> Comparisons:
    import timm
    import torch
    import transformers

    resnet = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    dino = transformers.AutoModel.from_pretrained(extractors.HUB["dinov2"][0]).eval()
    for name, network in (("resnet18", resnet), ("dinov2", lambda x: dino(x).pooler_output)):
        resized = extractors.resize_images(pixels, extractors.HUB[name][1])
        x = (resized / 255 - timm.data.IMAGENET_DEFAULT_MEAN) / timm.data.IMAGENET_DEFAULT_STD
        with torch.no_grad():
            expected = network(torch.as_tensor(x, dtype=torch.float32).permute(0, 3, 1, 2)).numpy()
        yield (
            f"{name} features",
            extractors.resolve_extractor(name, pixels).extract(pixels),
            expected,
        )


def main() -> None:
    args = common.create_parser(__doc__).parse_args()
    pixels = mk.load_data().examples[:2000]
    extractor = extractors.resolve_extractor("random" if args.quick else "resnet18", pixels)
    real, generated = extractor.extract(pixels[:1000]), extractor.extract(pixels[1000:, :, ::-1])
    comparisons = [*_compare_with_prdc(real, generated)]
    if not args.quick:
        comparisons += [
            *_compare_with_torch_fidelity(real, generated),
            *_compare_pretrained_features(pixels[:8]),
            *_compare_inception(mk.from_preset("cifar10_gan").sample(8, seed=0)),
        ]
    rows = [
        {
            "metric": name,
            "magnitude": np.abs(expected).max().item(),
            "difference": np.abs(actual - expected).max().item(),
        }
        for name, actual, expected in comparisons
    ]
    common.publish_results("agreement", args.out, agreement=rows)


if __name__ == "__main__":
    main()
