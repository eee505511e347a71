"""The evaluation results for one model, or for one pair of sets."""

import dataclasses
import json

from PIL import Image

from migan_keras.reports import tables, verdict
from migan_keras.reports.document import Document, Table
from migan_keras.reports.verdict import Results
from migan_keras.utils import plotting

REAL_CAPTION = "Real"
# The tag prefix and the y scale of each chart.
_CHARTS = {
    "Training losses (not a measure of quality)": ("losses/", "linear"),
    "Training lower bound, bits (not a measure of quality)": ("bits/", "linear"),
    "Held-out distance, in random features": ("quality/held_out_distance", "log"),
}


@dataclasses.dataclass
class Report(Document):
    """The result of `evaluate` or `compare`. `print(report)` shows the verdict and the tables.

    Attributes:
        title: Names the model or the sets.
        results: The values of each metric, as `to_json` serializes them.
        figures: Image grids and plots, by caption.
        curves: A run's TensorBoard scalars as `(step, value)` points, by tag.
    """

    title: str
    results: Results
    figures: dict[str, Image.Image] = dataclasses.field(repr=False)
    curves: dict[str, list[tuple[int, float]]] = dataclasses.field(default_factory=dict, repr=False)

    def format_verdict(self) -> str:
        """Returns a summary of the metrics that detected a difference, and of their features."""
        return verdict.format_verdict(self.results)

    def record_skipped(self, metric: str, reason: str) -> None:
        """Records that `metric` could not be computed, for the verdict and the JSON."""
        self.results.setdefault("skipped", {})[metric] = reason

    def build_tables(self) -> list[Table]:
        """Returns one table for each group of metrics in `results`."""
        return tables.build_report_tables(self.results)

    def to_json(self) -> str:
        """Returns `results` as JSON."""
        return json.dumps(self.results, indent=2)

    def render_figures(self) -> dict[str, Image.Image]:
        """Returns `figures`, and each chart for which the run logged at least one curve."""
        charts = {}
        for caption, (prefix, y_scale) in _CHARTS.items():
            curves = {tag: points for tag, points in self.curves.items() if tag.startswith(prefix)}
            if curves:
                charts[caption] = _plot_curves(curves, y_scale)
        return self.figures | charts


def _plot_curves(curves: dict[str, list[tuple[int, float]]], y_scale: str) -> Image.Image:
    figure = plotting.create_figure(4.8, 3)
    axes = figure.subplots()
    for tag, points in curves.items():
        axes.plot(*zip(*points, strict=True), ".-", markersize=3, label=tag.split("/")[1])
    axes.set(xlabel="step", yscale=y_scale)
    axes.locator_params(axis="x", nbins=5)
    axes.legend(frameon=False)
    return plotting.render_figure(figure)
