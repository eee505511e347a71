"""Renders arrays of examples as image grids and scatter plots."""

import io
import math
from typing import Any

import numpy as np
from PIL import Image

_MIN_TILE_SIZE = 56
_TILE_PADDING = 2
_MAX_PLOTTED_POINTS = 5000
_HISTOGRAM_BINS = 60
_MAX_FILE_CHANNELS = 4
_MAX_PLOTTED_SEQUENCES, _MAX_PLOTTED_CHANNELS = 8, 6


def tile_channels(images: np.ndarray) -> np.ndarray:
    """Makes each image of more than 4 channels one grayscale grid. Returns others unchanged."""
    count, height, width, channels = images.shape
    if channels <= _MAX_FILE_CHANNELS:
        return images
    columns = math.ceil(math.sqrt(channels))
    images = np.pad(images, ((0, 0), (0, 0), (0, 0), (0, -channels % columns)))
    grid = images.reshape(count, height, width, -1, columns).transpose(0, 3, 1, 4, 2)
    return grid.reshape(count, -1, columns * width, 1)


def composite_over_white(image: Image.Image) -> Image.Image:
    """Returns `image` in RGB, for a format without transparency."""
    background = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(background, image.convert("RGBA")).convert("RGB")


def convert_to_pil_image(pixels: np.ndarray) -> Image.Image:
    """Returns H x W x C uint8 `pixels` as a Pillow image."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def create_image_grid(tiles: np.ndarray, columns: int | None = None) -> Image.Image:
    """Returns a grid of uint8 `tiles`. Small tiles are upscaled by an integer factor."""
    tiles = tile_channels(tiles)
    columns = min(columns or math.ceil(math.sqrt(len(tiles))), len(tiles))
    scale = math.ceil(_MIN_TILE_SIZE / max(tiles.shape[1:3]))
    tiles = tiles.repeat(scale, axis=1).repeat(scale, axis=2)
    empty_cell_count = -len(tiles) % columns
    tiles = np.pad(
        tiles,
        ((0, empty_cell_count), (0, _TILE_PADDING), (0, _TILE_PADDING), (0, 0)),
        constant_values=255,
    )
    _, height, width, channels = tiles.shape
    grid = tiles.reshape(-1, columns, height, width, channels).swapaxes(1, 2)
    return convert_to_pil_image(
        grid.reshape(-1, columns * width, channels)[:-_TILE_PADDING, :-_TILE_PADDING]
    )


def create_comparison_grid(top: np.ndarray, bottom: np.ndarray, columns: int = 8) -> Image.Image:
    """Returns a grid with each image of `top` above the image of `bottom` at the same index."""
    columns = min(columns, len(top))
    pairs = np.pad(
        np.stack([top, bottom]),
        ((0, 0), (0, -len(top) % columns), (0, 0), (0, 0), (0, 0)),
        constant_values=255,
    )
    rows = pairs.reshape(2, -1, columns, *top.shape[1:]).swapaxes(0, 1)
    return create_image_grid(rows.reshape(-1, *top.shape[1:]), columns)


def create_figure(width: float, height: float) -> Any:
    """Returns a matplotlib figure, sized in inches, without using pyplot's global state."""
    from matplotlib.figure import Figure

    return Figure((width, height), dpi=100, layout="constrained")


def render_figure(figure: Any) -> Image.Image:
    """Rasterizes a matplotlib figure."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return Image.open(buffer)


def create_scatter_plot(generated: np.ndarray, real: np.ndarray | None = None) -> Image.Image:
    """Plots the first two columns of the vectors, or a histogram if they have one column."""
    figure = create_figure(4.8, 4.8)
    axes = figure.subplots()
    for points, color, label in ((real, "#9aa5b1", "real"), (generated, "#d1495b", "generated")):
        if points is not None and points.shape[1] == 1:
            axes.hist(
                points[:, 0], _HISTOGRAM_BINS, density=True, color=color, alpha=0.6, label=label
            )
        elif points is not None:
            axes.plot(
                *points[:_MAX_PLOTTED_POINTS, :2].T, ".", markersize=2, color=color, label=label
            )
    figure.legend(loc="outside upper center", ncols=2, markerscale=5, frameon=False)
    return render_figure(figure)


def create_sequence_plot(generated: np.ndarray, real: np.ndarray | None = None) -> Image.Image:
    """Plots the first sequences, with a row for each of the first channels, whose units differ."""
    sets = {"generated": generated} | ({} if real is None else {"real": real})
    row_count = min(_MAX_PLOTTED_CHANNELS, generated.shape[2])
    figure = create_figure(4.8 * len(sets), 1.5 * row_count + 0.5)
    grid = figure.subplots(row_count, len(sets), sharex=True, sharey="row", squeeze=False)
    for column, (title, sequences) in zip(grid.T, sets.items(), strict=True):
        column[0].set_title(title if real is not None else "")
        column[-1].set_xlabel("step")
        for channel, axes in enumerate(column):
            axes.plot(sequences[:_MAX_PLOTTED_SEQUENCES, :, channel].T, linewidth=1)
    return render_figure(figure)


def plot_samples(
    samples: np.ndarray, real: np.ndarray | None = None, columns: int | None = None
) -> Image.Image:
    """Returns a grid of uint8 images, or a plot of sequences or vectors with those of `real`."""
    if samples.ndim == 4:
        return create_image_grid(samples, columns)
    if samples.ndim == 3:
        return create_sequence_plot(samples, real)
    return create_scatter_plot(samples, real)


def plot_reconstructions(originals: np.ndarray, reconstructions: np.ndarray) -> Image.Image:
    """Returns a comparison grid of uint8 images, or a plot of sequences or vectors."""
    if originals.ndim == 4:
        return create_comparison_grid(originals, reconstructions)
    return plot_samples(reconstructions, originals)


def encode_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()
