"""Renders a verdict, tables and figures as text, as an HTML page, and in a notebook."""

import abc
import base64
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from migan_keras.utils import files, plotting

_METRIC_HEADER = ["metric", "value", "note"]


class Table(NamedTuple):
    """A titled table of formatted values."""

    title: str
    rows: list[list[str]]
    header: list[str] = _METRIC_HEADER


class Document(abc.ABC):
    """The output methods that `Report` and `Comparison` share."""

    title: str

    @abc.abstractmethod
    def format_verdict(self) -> str:
        """Returns the summary that precedes the tables."""

    @abc.abstractmethod
    def build_tables(self) -> list[Table]:
        """Returns one table for each group of metrics."""

    @abc.abstractmethod
    def render_figures(self) -> dict[str, Image.Image]:
        """Returns the images of the HTML output, by caption."""

    def __str__(self) -> str:
        lines = [self.title, self.format_verdict()]
        for title, rows, header in self.build_tables():
            widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
            lines += ["", title]
            for row in rows if header == _METRIC_HEADER else [header, *rows]:
                lines.append(("  " + "  ".join(map(str.ljust, row, widths))).rstrip())
        return "\n".join(lines)

    def _render_html(self, is_page: bool) -> str:
        import jinja2

        encoded_figures = {
            caption: base64.b64encode(plotting.encode_png(image)).decode()
            for caption, image in self.render_figures().items()
        }
        source = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
        template = jinja2.Template(source, autoescape=True, trim_blocks=True)
        return template.render(report=self, figures=encoded_figures, is_page=is_page)

    def _repr_html_(self) -> str:
        """Returns an HTML fragment for notebooks, whose styles apply only inside it."""
        return self._render_html(is_page=False)

    def save_html(self, out: files.PathLike, overwrite: bool = False) -> Path:
        """Writes the tables, figures and curves as one self-contained HTML page.

        Args:
            out: The file to write.
            overwrite: Whether an existing file at `out` may be replaced.

        Returns:
            The path that was written.

        Example:

        >>> mk.evaluate("gaussians_ali").save_html("report.html")  # doctest: +SKIP
        """
        path = files.validate_overwrite(out, overwrite)
        files.write_text(path, self._render_html(is_page=True))
        return path
