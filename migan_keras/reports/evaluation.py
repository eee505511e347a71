"""Computes all metrics, for models or for two sets of examples."""

import dataclasses
from typing import Any, overload

import numpy as np
import pandas as pd

from migan_keras import evaluation
from migan_keras.callbacks.events import read_curves
from migan_keras.data import Dataset, load_data
from migan_keras.data.sources import tables
from migan_keras.data.spec import DataSpec
from migan_keras.data.tables import plots
from migan_keras.data.tables.schema import TableSchema
from migan_keras.evaluation import feature_store, memorization, neighbours, sets
from migan_keras.evaluation.information import MIN_EXAMPLE_COUNT
from migan_keras.evaluation.reference_fid import ReferenceFid
from migan_keras.evaluation.table_metrics import compute_table_metrics
from migan_keras.losses import mutual_information
from migan_keras.models.ali import ALI
from migan_keras.models.class_accuracy import compute_class_accuracy
from migan_keras.models.semi_supervised import SemiSupervisedALI
from migan_keras.reports.candidates import Candidate, get_display_name, load_candidates
from migan_keras.reports.comparison import Comparison
from migan_keras.reports.report import REAL_CAPTION, Report
from migan_keras.utils import files, plotting
from migan_keras.utils.console import log_message
from migan_keras.utils.errors import InputError

_IMAGENET_CLASSIFIERS = ("resnet18", "inception")
_MAX_TRAIN_EXAMPLE_COUNT = 60_000


def _validate_count(count: int) -> None:
    if count < MIN_EXAMPLE_COUNT:
        raise InputError(f"count must be at least {MIN_EXAMPLE_COUNT}. Received: count={count}")


def _convert_for_metrics(examples: Any, spec: DataSpec) -> np.ndarray:
    """Returns the metrics' input: uint8 images in the range of `spec`, or vectors."""
    examples = spec.quantize(examples if spec.table else spec.validate_examples(examples))
    return examples.reshape(len(examples), -1) if spec.is_sequence else examples


class _Evaluator:
    """Compares generated sets with one real set, whose features it extracts once.

    The constructor loads all weights, so that missing ones raise before any computation.
    """

    def __init__(
        self,
        real: np.ndarray,
        example_shape: tuple[int, ...],
        reference_split: str,
        pi: float,
        extractor: Any,
        reference_fid: bool | files.PathLike | None,
        avoid_imagenet: bool = False,
    ) -> None:
        self.example_shape = example_shape
        (self.real,) = sets.validate_sample_sets(MIN_EXAMPLE_COUNT, real=real)
        self.reference_split, self.pi = reference_split, pi
        is_requested = reference_fid is not False and reference_fid is not None
        self.reference_fid = ReferenceFid(reference_fid, real.shape[1:]) if is_requested else None
        self.metric_store = feature_store.create_metric_store(extractor, self.real, avoid_imagenet)
        self.classifier_store = feature_store.create_classifier_store(
            extractor, self.real, self.metric_store, avoid_imagenet
        )

    def create_report(
        self, title: str, generated: np.ndarray, mixture_samples: np.ndarray | None = None
    ) -> Report:
        real, store = self.real, self.classifier_store
        features = evaluation.feature_metrics(real, generated, self.metric_store)
        information = evaluation.estimate_information(real, generated, self.pi, extractor=store)
        records: dict[str, Any] = {"information": information, "features": features}
        if mixture_samples is not None:
            records["coin"] = evaluation.guess_coin(
                mixture_samples, real, generated, extractor=store
            )
        if self.reference_fid:
            records["reference_fid"] = self.reference_fid.compute_metrics(real, generated)
        results: dict[str, Any] = {key: dataclasses.asdict(x) for key, x in records.items()}
        if self.reference_fid or features.inception:
            results["reference_split"] = self.reference_split
        return Report(title, results, _plot_sets(real, generated, information, self.example_shape))


def _plot_sets(
    real: np.ndarray,
    generated: np.ndarray,
    information: evaluation.InformationEstimate,
    example_shape: tuple[int, ...],
) -> dict[str, Any]:
    if real.ndim == 2:
        generated, real = (x.reshape(-1, *example_shape) for x in (generated, real))
        return {"Generated and real": plotting.plot_samples(generated, real)}
    images_by_caption = {
        "Generated, uncurated": generated[:64],
        REAL_CAPTION: real[:64],
        "Generated, with the highest classifier logits": generated[information.most_convincing],
        "Generated, with the lowest classifier logits": generated[information.least_convincing],
    }
    return {caption: plotting.create_image_grid(x, 8) for caption, x in images_by_caption.items()}


def _add_memorization_results(
    report: Report,
    train: np.ndarray,
    held_out: np.ndarray | None,
    samples: np.ndarray,
    mirror: bool,
) -> None:
    if held_out is not None and len(held_out) < memorization.MIN_EXAMPLE_COUNT:
        held_out = None
    try:
        result = evaluation.check_memorisation(train, held_out, samples, mirror=mirror)
    except InputError as error:
        report.record_skipped("memorisation", str(error))
        return
    report.results["memorisation"] = dataclasses.asdict(result)
    if samples.ndim == 4:
        originals = train[result.their_neighbours]
        originals[result.is_flipped] = originals[result.is_flipped, :, ::-1]
        report.figures["Closest to being copies, above their training images"] = (
            plotting.create_comparison_grid(samples[result.closest_samples], originals)
        )


def _add_table_results(
    report: Report, schema: TableSchema, real: Dataset, generated: pd.DataFrame
) -> None:
    frame = schema.decode_rows(real.examples, real.labels)
    report.results["table"] = dataclasses.asdict(compute_table_metrics(schema, frame, generated))
    plot = plots.plot_columns(schema, schema.encode_rows(generated), real.examples)
    report.figures["Generated and real"] = plot


def _add_encoder_results(
    report: Report, model: ALI, train: Dataset, held_out: Dataset | None
) -> None:
    if held_out is None:
        report.record_skipped("encoder", "The data has no held-out examples. Add a test split.")
        return
    report.results["encoder"] = evaluation.evaluate_encoder(model, train, held_out)
    if (spec := model.data_spec).table:
        return
    subset = held_out.sample_subset(32 if spec.is_image else 2000)
    originals, reconstructions = spec.validate_examples(subset.examples), model.reconstruct(subset)
    report.figures["Held-out examples and their reconstructions"] = plotting.plot_reconstructions(
        spec.quantize(originals), spec.quantize(reconstructions)
    )


def _add_classifier_results(
    report: Report, model: SemiSupervisedALI, held_out: Dataset | None
) -> None:
    if held_out and (
        accuracy := compute_class_accuracy(model.classify(held_out), model.class_names, held_out)
    ):
        report.results["classifier"] = dataclasses.asdict(accuracy)
    else:
        report.record_skipped(
            "classifier",
            "No held-out example has a label. Add a labelled test split, or pass labelled examples "
            "to migan classify.",
        )


def compare(
    real: Any,
    generated: Any,
    pile: Any = None,
    *,
    pi: float = 0.5,
    extractor: Any = None,
    count: int = 10_000,
    image_size: int | tuple[int, int] | None = None,
    reference_fid: bool | files.PathLike | None = False,
) -> Report:
    """Computes the information estimate and the feature metrics for two sets, from any generator.

    Args:
        real: Any source that `load_data` accepts.
        generated: Another such source.
        pile: An unlabeled mixture of both classes, whose generated fraction is estimated.
        pi: The prior probability of a generated example, for the information estimate.
        extractor: Replaces the defaults of both `estimate_information` and `feature_metrics`.
            `"inception"` adds FID, KID and Inception Score, and keeps the classifier's default.
        count: The maximum number of examples to take from each set.
        image_size: The size to resize every set to. Without it, their sizes must be equal.
        reference_fid: Whether to add the FID and Inception Score of torch-fidelity, which must be
            installed. A path selects a local file of its Inception weights.

    Returns:
        A `Report`.

    Example:

    >>> report = mk.compare("real/", "generated/", image_size=64)  # doctest: +SKIP
    >>> report.results["information"]["bits"]  # doctest: +SKIP
    """
    _validate_count(count)
    pi = mutual_information.validate_pi(pi)
    sources = {"real": real, "generated": generated} | ({} if pile is None else {"pile": pile})
    datasets: dict[str, Dataset] = {}
    sequences = None
    if all(map(tables.is_table, sources.values())):
        encoded: dict[str, Any] = dict(
            zip(sources, tables.load_alike(list(sources.values())), strict=True)
        )
    else:
        encoded = {k: tables.read_vectors(x) for k, x in sources.items() if tables.is_table(x)}
    for name, source in (sources | encoded).items():
        data = load_data(source, image_size=image_size, sequences=sequences)
        datasets[name], sequences = data.sample_subset(count), len(data.examples.shape) == 3
    title = f"{get_display_name(generated, 'generated')} against {get_display_name(real, 'real')}"
    reference_split = "train" if get_display_name(real, "") else "as given"
    real, generated, *mixture_samples = sets.validate_sample_sets(1, **datasets)
    evaluator = _Evaluator(
        real, datasets["real"].examples.shape[1:], reference_split, pi, extractor, reference_fid
    )
    report = evaluator.create_report(title, generated, *mixture_samples)
    if schema := datasets["real"].table:
        rows = tables.read_for_schema(sources["generated"], schema)
        _add_table_results(report, schema, datasets["real"], rows)
    if real.ndim == 4:
        nearest_real = real[neighbours.find_nearest(generated[:16], real)[1]]
        report.figures["Generated, above the nearest real image in pixels"] = (
            plotting.create_comparison_grid(generated[:16], nearest_real)
        )
    return report


def _evaluate_candidate(
    candidate: Candidate, evaluator: _Evaluator, reference_spec: DataSpec, count: int
) -> Report:
    model, (data_name, train, held_out, reference_split) = candidate.model, candidate.splits
    # Physical units are quantized in one range for all models and for the real data.
    spec = reference_spec if model.data_spec.has_physical_units else model.data_spec
    generated = model.sample(count, seed=0)
    samples = _convert_for_metrics(generated, spec)
    report = evaluator.create_report(f"{candidate.name} on {data_name}", samples)
    if spec.table:
        _add_table_results(report, spec.table, candidate.splits.reference, generated)
    report.results["real_split"] = "training data" if reference_split == "train" else "held out"
    architecture = evaluator.metric_store.extractor.architecture
    if model.options.feature_heads and architecture in _IMAGENET_CLASSIFIERS:
        report.results["trained_on_features"] = "ImageNet"
    if candidate.path and (candidate.path / "logs").is_dir():
        report.curves = read_curves(candidate.path / "logs")

    train = train.sample_subset(_MAX_TRAIN_EXAMPLE_COUNT)
    held_out = None if held_out is None else held_out.sample_subset(count)
    held_out_examples = None if held_out is None else _convert_for_metrics(held_out.examples, spec)
    _add_memorization_results(
        report,
        _convert_for_metrics(train.examples, spec),
        held_out_examples,
        samples,
        model.options.mirror,
    )
    if isinstance(model, SemiSupervisedALI):
        _add_classifier_results(report, model, held_out)
    if isinstance(model, ALI):
        _add_encoder_results(report, model, train, held_out)
    return report


@overload
def evaluate(
    model: list[Any] | tuple[Any, ...],
    data: Any = ...,
    *,
    extractor: Any = ...,
    count: int = ...,
    pi: float = ...,
    reference_fid: bool | files.PathLike | None = ...,
) -> Comparison: ...


@overload
def evaluate(
    model: Any,
    data: Any = ...,
    *,
    extractor: Any = ...,
    count: int = ...,
    pi: float = ...,
    reference_fid: bool | files.PathLike | None = ...,
) -> Report: ...


def evaluate(
    model: Any,
    data: Any = None,
    *,
    extractor: Any = None,
    count: int = 10_000,
    pi: float = 0.5,
    reference_fid: bool | files.PathLike | None = False,
) -> Report | Comparison:
    """Computes a model's information estimate, feature metrics, memorization and encoder metrics.

    Samples are compared with the data's test split. If there is none, they are compared with the
    training data, and the examples that `train` holds out are the memorization baseline. If none
    are held out, that baseline is leave-one-out distances within the data.

    Args:
        model: A GAN or an ALI, any source that `from_preset` accepts, or a list of those. The
            models of a list are measured in the same features, against the same real examples.
        data: Any source that `load_data` accepts. The default is the model's training data.
        extractor: Replaces the defaults of both `estimate_information` and `feature_metrics`.
            `"inception"` adds FID, KID and Inception Score, and keeps the classifier's default.
            If a model was trained with `feature_heads`, the metrics default to `"dinov2@112"`.
        count: The number of samples, and the maximum number of real examples to compare with.
        pi: The prior probability of a generated example, for the information estimate.
        reference_fid: Whether to add the FID and Inception Score of torch-fidelity, which must be
            installed. A path selects a local file of its Inception weights.

    Returns:
        A `Report`, or a `Comparison` for a list.

    Example:

    >>> report = mk.evaluate("gaussians_ali", count=2000)  # doctest: +SKIP
    >>> report.save_html("report.html")  # doctest: +SKIP
    >>> print(mk.evaluate(["mnist_gan", "mnist_cgan"]))  # doctest: +SKIP
    """
    _validate_count(count)
    pi, is_list = mutual_information.validate_pi(pi), isinstance(model, list | tuple)
    candidates = load_candidates(list(model) if is_list else [model], data)
    splits = candidates[0].splits
    real = splits.select_real_examples(count)
    for candidate in candidates:
        candidate.model.data_spec.validate_examples(real[:3])
    spec = candidates[0].model.data_spec
    has_feature_heads = any(candidate.model.options.feature_heads for candidate in candidates)
    evaluator = _Evaluator(
        _convert_for_metrics(real, spec),
        spec.shape,
        splits.reference_split,
        pi,
        extractor,
        reference_fid,
        has_feature_heads,
    )
    if not is_list:
        return _evaluate_candidate(candidates[0], evaluator, spec, count)
    reports = {}
    for number, candidate in enumerate(candidates, 1):
        log_message(f"Evaluating {candidate.name} ({number} of {len(candidates)})")
        try:
            reports[candidate.name] = _evaluate_candidate(candidate, evaluator, spec, count)
        except InputError as error:
            raise InputError(f"{candidate.name} could not be evaluated. {error}") from error
    return Comparison(f"{', '.join(reports)} on {splits.data_name}", reports)
