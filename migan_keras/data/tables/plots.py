"""Plots the distribution of each column of a table."""

import math
from typing import Any

import numpy as np
from PIL import Image

from migan_keras.data.tables.column import Column
from migan_keras.data.tables.schema import TableSchema
from migan_keras.utils import plotting

_MAX_PLOT_COUNT, _PLOTS_PER_ROW = 20, 4
_MAX_BAR_COUNT, _MAX_LABEL_LENGTH = 8, 14
_COLORS = {"real": "#9aa5b1", "generated": "#d1495b"}


def _plot_frequencies(axes: Any, column: Column, states: dict[str, np.ndarray]) -> None:
    order = np.argsort(column.frequencies)[::-1][:_MAX_BAR_COUNT]
    for index, (name, one_hots) in enumerate(states.items()):
        positions = np.arange(len(order)) + 0.4 * index
        axes.barh(positions, one_hots.mean(axis=0)[order], 0.4, color=_COLORS[name], label=name)
    labels = [column.state_names[index][:_MAX_LABEL_LENGTH] for index in order]
    axes.set_yticks(np.arange(len(order)), labels, parse_math=False)
    axes.invert_yaxis()


def plot_columns(
    schema: TableSchema, generated: np.ndarray, real: np.ndarray | None = None
) -> Image.Image:
    """Plots the first 20 columns of encoded rows: cumulative distributions, or top categories."""
    vectors = {"generated": generated} if real is None else {"real": real, "generated": generated}
    frames = {name: schema.decode_rows(rows) for name, rows in vectors.items()}
    layout = list(schema.iterate_layout())[:_MAX_PLOT_COUNT]
    row_count = math.ceil(len(layout) / _PLOTS_PER_ROW)
    figure = plotting.create_figure(2.6 * _PLOTS_PER_ROW, 1.8 * row_count + 0.3)
    figure.set_layout_engine(None)  # The layout engine would take most of the time.
    grid = figure.add_gridspec(
        row_count, _PLOTS_PER_ROW, left=0.09, right=0.98, hspace=0.5, wspace=0.6
    )
    for index, (column, states, _) in enumerate(layout):
        axes = figure.add_subplot(grid[index])
        axes.set_title(str(column.name)[:30], fontsize=9, y=1, parse_math=False)
        axes.tick_params(labelsize=7)
        if column.type == "categorical":
            _plot_frequencies(axes, column, {k: rows[:, states] for k, rows in vectors.items()})
            continue
        for name, frame in frames.items():
            cells = frame[column.name].dropna().sort_values()
            fractions = np.arange(1, len(cells) + 1) / len(frame)
            axes.step(cells.to_numpy(), fractions, where="post", color=_COLORS[name], label=name)
        ticks = axes.get_xticks()[1:-1]
        axes.set_xticks(
            ticks[:: max(1, len(ticks) - 1)] if column.type == "datetime" else ticks[::2]
        )
        axes.set_yticks([0, 0.5, 1])
    figure.legend(*axes.get_legend_handles_labels(), loc="upper center", ncols=2, frameon=False)
    return plotting.render_figure(figure)
