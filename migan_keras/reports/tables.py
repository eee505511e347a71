"""Formats the values in a report's results."""

from typing import NamedTuple

from migan_keras.evaluation.inception_metrics import SPLIT_COUNT
from migan_keras.reports.document import Table
from migan_keras.reports.verdict import Results

# The label and the format specification of each encoder metric.
_ENCODER_COLUMNS = {
    "nearest_neighbour_accuracy": ("1-NN", ".1%"),
    "linear_probe_accuracy": ("linear probe", ".1%"),
    "reconstruction_error": ("x error", ".4f"),
    "latent_recovery_error": ("z error", ".3f"),
}


class Metric(NamedTuple):
    """A formatted value. A report follows it with `note`, and a comparison with `detail`."""

    label: str
    value: str
    note: str
    detail: str = ""


class MetricGroup(NamedTuple):
    """Metrics under a title that is the same for every model of a comparison."""

    title: str
    metrics: list[Metric]


def _format_counts(real_count: int, generated_count: int) -> str:
    return f"{real_count:,} real, {generated_count:,} generated"


def _format_information(information: Results, real_split: str | None) -> MetricGroup:
    counts = _format_counts(information["real_count"], information["generated_count"])
    if real_split:
        counts += f"; the real ones are {real_split}"
    interval = f"{information['low']:.3f} to {information['high']:.3f}"
    note = f"95% interval {interval}; lower is better"
    chance = max(information["pi"], 1 - information["pi"])
    metrics = [
        Metric("lower bound, bits", f"{information['bits']:.3f}", note, interval),
        Metric(
            "classifier's accuracy", f"{information['accuracy']:.1%}", f"chance is {chance:.0%}"
        ),
    ]
    for label, set_counts in (
        ("test examples", information["test_counts"]),
        ("examples with features", information["feature_counts"]),
    ):
        if any(set_counts):
            metrics.append(Metric(label, f"{sum(set_counts):,}", _format_counts(*set_counts)))
    return MetricGroup(f"Information at pi = {information['pi']:g} ({counts})", metrics)


def _format_kernel_distance(label: str, distance: float, error: float) -> Metric:
    return Metric(label, f"{distance:.3g}", f"standard error {error:.2g}", f"SE {error:.2g}")


def _format_features(features: Results) -> MetricGroup:
    distances = [
        Metric("Frechet distance", f"{features['frechet_distance']:.4g}", "lower is better"),
        _format_kernel_distance(
            "kernel distance", features["kernel_distance"], features["kernel_distance_error"]
        ),
    ]
    metrics = [
        # In Inception's features, the two distances have their own table, as FID and KID.
        *([] if features.get("inception") else distances),
        Metric("precision", f"{features['precision']:.3f}", "samples that lie among the real"),
        Metric("recall", f"{features['recall']:.3f}", "real examples that lie among samples"),
        Metric("density", f"{features['density']:.3f}", "about 1 for real data"),
        Metric("coverage", f"{features['coverage']:.3f}", "real examples with a sample nearby"),
    ]
    return MetricGroup(f"In the features of {features['extractor']}", metrics)


def _format_inception(inception: Results, results: Results) -> MetricGroup:
    features, score_std = results["features"], f"{inception['inception_score_std']:.2f}"
    metrics = [Metric("FID", f"{inception['fid']:.2f}", "lower is better")]
    if inception["kid"] is not None:
        metrics.append(_format_kernel_distance("KID", inception["kid"], inception["kid_error"]))
    note = f"standard deviation {score_std} over {SPLIT_COUNT} splits; higher is better"
    score = f"{inception['inception_score']:.2f}"
    metrics.append(Metric("Inception Score", score, note, f"SD {score_std}"))
    status = "the" if inception["has_reference_weights"] else "not the"
    counts = _format_counts(features["real_count"], features["generated_count"])
    return MetricGroup(
        f"FID from {inception['weights']}, {status} reference weights "
        f"({counts}; reference split: {results['reference_split']})",
        metrics,
    )


def _format_memorization(memorization: Results) -> MetricGroup:
    baseline = "leave-one-out" if memorization["leave_one_out"] else "held-out"
    baseline_copies = f"{memorization['held_out_copies']:.1%}"
    note = f"{baseline_copies} of {baseline} examples do"
    detail = f"{baseline} {baseline_copies}"
    if memorization.get("mirror"):
        note, detail = (f"{text}; flips included" for text in (note, detail))
    ratio = f"{memorization['distance_ratio']:.2f}"
    metrics = [
        Metric("samples that copy", f"{memorization['sample_copies']:.1%}", note, detail),
        Metric("distance to training set", ratio, f"{baseline} is 1"),
    ]
    return MetricGroup("Memorisation", metrics)


def _format_columns(table: Results) -> MetricGroup:
    name, distance = max(table["column_distances"].items(), key=lambda item: item[1])
    factor = f"{table['worst_category_factor']:.2f}"
    metrics = [
        Metric("column distance", f"{table['column_distance']:.3f}", "the mean, from 0 to 1"),
        Metric("worst column", f"{distance:.3f}", repr(name), repr(name)),
        Metric("pair distance", f"{table['pair_distance']:.3f}", "the mean, from 0 to 1"),
        Metric("worst category", factor, "the factor by which its frequency differs"),
    ]
    return MetricGroup("The table's columns", metrics)


def _format_mixture(mixture: Results) -> MetricGroup:
    interval = f"95% interval {mixture['low']:.1%} to {mixture['high']:.1%}"
    metrics = [Metric("fraction generated", f"{mixture['pi']:.1%}", interval)]
    return MetricGroup(f"The mixture ({mixture['pile_count']:,} examples)", metrics)


def _format_encoder(encoder: dict[str, Results]) -> MetricGroup:
    """Formats the trained encoder's metrics, without their baselines."""
    metrics = [
        Metric(f"{representation}, {label}", format(encoder[representation][key], format_spec), "")
        for representation in ("latent", "features")
        for key, (label, format_spec) in _ENCODER_COLUMNS.items()
        if key in encoder.get(representation, {})
    ]
    return MetricGroup("The encoder, on held-out examples", metrics)


def _format_classifier(classifier: Results) -> MetricGroup:
    interval = f"{classifier['low']:.1%} to {classifier['high']:.1%}"
    name, accuracy = min(classifier["class_accuracies"].items(), key=lambda item: item[1])
    metrics = [
        Metric("accuracy", f"{classifier['accuracy']:.1%}", f"95% interval {interval}", interval),
        Metric("worst class", f"{accuracy:.1%}", repr(name), repr(name)),
        Metric("labelled examples", f"{classifier['example_count']:,}", ""),
    ]
    return MetricGroup("The classifier, on held-out examples", metrics)


def build_metric_groups(results: Results) -> dict[str, MetricGroup]:
    """Returns the groups of metrics that `results` has, by key, in display order."""
    groups = {"information": _format_information(results["information"], results.get("real_split"))}
    for key, parent in (("reference_fid", results), ("inception", results["features"])):
        if parent.get(key):
            groups[key] = _format_inception(parent[key], results)
    for key, format_group in (
        ("table", _format_columns),
        ("features", _format_features),
        ("memorisation", _format_memorization),
        ("coin", _format_mixture),
        ("classifier", _format_classifier),
        ("encoder", _format_encoder),
    ):
        if key in results:
            groups[key] = format_group(results[key])
    return groups


def _build_encoder_table(title: str, encoder: dict[str, Results]) -> Table:
    columns = {key: column for key, column in _ENCODER_COLUMNS.items() if key in encoder["latent"]}
    rows = []
    for representation, metrics in encoder.items():
        cells = [
            format(metrics[key], format_spec) if key in metrics else ""
            for key, (_, format_spec) in columns.items()
        ]
        rows.append([representation, *cells])
    return Table(title, rows, ["representation", *(label for label, _ in columns.values())])


def build_report_tables(results: Results) -> list[Table]:
    """Returns the tables for one model, or for one pair of sets."""
    tables = []
    for key, (title, metrics) in build_metric_groups(results).items():
        if key == "memorisation":
            title += ": YES" if results[key]["memorised"] else ": none found"
        if key == "encoder":
            tables.append(_build_encoder_table(title, results[key]))
        else:
            tables.append(Table(title, [[x.label, x.value, x.note] for x in metrics]))
    return tables
