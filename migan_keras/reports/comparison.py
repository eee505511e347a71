"""Shows the reports of several models side by side."""

import dataclasses
import json

from PIL import Image

from migan_keras.reports import tables, verdict
from migan_keras.reports.document import Document, Table
from migan_keras.reports.report import REAL_CAPTION, Report


@dataclasses.dataclass
class Comparison(Document):
    """The result of `evaluate` for a list of models. `print` shows one column per model.

    Attributes:
        title: Names the real data.
        reports: Each model's `Report`, by name, in the order of the list.
    """

    title: str
    reports: dict[str, Report]

    @property
    def results(self) -> dict[str, verdict.Results]:
        """The `results` of each report, by name."""
        return {name: report.results for name, report in self.reports.items()}

    def format_verdict(self) -> str:
        """Returns each model's findings, and then the features that all were measured in."""
        lines = [
            f"{name}: {' '.join(verdict.list_findings(results))}"
            for name, results in self.results.items()
        ]
        return "\n".join([*lines, verdict.describe_features(next(iter(self.results.values())))])

    def build_tables(self) -> list[Table]:
        """Returns the tables of the reports, with one column of values per model."""
        groups: dict[str, dict[str, tables.MetricGroup]] = {}
        for name, results in self.results.items():
            for key, group in tables.build_metric_groups(results).items():
                groups.setdefault(key, {})[name] = group
        return [self._merge_groups(groups_by_name) for groups_by_name in groups.values()]

    def _merge_groups(self, groups_by_name: dict[str, tables.MetricGroup]) -> Table:
        """Returns a table whose cells are empty where a model does not have the metric."""
        cells: dict[str, dict[str, str]] = {}
        for name, group in groups_by_name.items():
            for label, value, _, detail in group.metrics:
                cells.setdefault(label, {})[name] = f"{value} ({detail})" if detail else value
        rows = [
            [label, *(values.get(name, "") for name in self.reports)]
            for label, values in cells.items()
        ]
        return Table(next(iter(groups_by_name.values())).title, rows, ["", *self.reports])

    def render_figures(self) -> dict[str, Image.Image]:
        """Returns the figures of all reports, with those of one kind adjacent."""
        figures = {name: report.render_figures() for name, report in self.reports.items()}
        merged = {}
        for caption in dict.fromkeys(caption for x in figures.values() for caption in x):
            for name, images in figures.items():
                if caption in images:
                    is_shared = caption == REAL_CAPTION
                    merged[caption if is_shared else f"{name}: {caption}"] = images[caption]
        return merged

    def to_json(self) -> str:
        """Returns `results` as JSON."""
        return json.dumps(self.results, indent=2)
