"""TensorBoard's event files, written and read without TensorFlow."""

import os
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from migan_keras.utils import plotting


class EventWriter:
    """Writes a new event file. TensorBoard discards earlier files' events from `first_step` on."""

    def __init__(self, log_directory: Path, first_step: int) -> None:
        log_directory.mkdir(parents=True, exist_ok=True)
        path = log_directory / f"events.out.tfevents.{time.time_ns() // 1000}.{os.getpid()}"
        self._records = RecordWriter(path.open("wb"))
        self._write_event(file_version="brain.Event:2")
        self._write_event(step=first_step, session_log=SessionLog(status=SessionLog.START))

    def _write_event(self, **fields: Any) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._records.flush()

    def _write_value(self, step: int, **fields: Any) -> None:
        self._write_event(step=step, summary=Summary(value=[Summary.Value(**fields)]))

    def write_scalars(self, step: int, values: dict[str, float]) -> None:
        entries = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        self._write_event(step=step, summary=Summary(value=entries))

    def write_image(self, step: int, tag: str, image: Image.Image) -> None:
        fields = {"width": image.width, "height": image.height}
        self._write_value(
            step, tag=tag, image=fields | {"encoded_image_string": plotting.encode_png(image)}
        )

    def write_histogram(self, step: int, tag: str, values: np.ndarray) -> None:
        counts, edges = np.histogram(values[np.isfinite(values)].astype(np.float64), 30)
        fields = {"min": edges[0], "max": edges[-1], "num": counts.sum()}
        self._write_value(
            step, tag=tag, histo=fields | {"bucket_limit": edges[1:], "bucket": counts}
        )

    def write_code_block(self, step: int, tag: str, text: str) -> None:
        """Writes `text` as a Markdown code block, so that it is not parsed as markup."""
        block = "".join(f"    {line}\n" for line in text.splitlines())
        tensor = {"dtype": "DT_STRING", "string_val": [block.encode()], "tensor_shape": {}}
        self._write_value(
            step, tag=tag, tensor=tensor, metadata={"plugin_data": {"plugin_name": "text"}}
        )

    def write_layout(self, charts: dict[str, list[str]]) -> None:
        """Defines the charts of the Custom Scalars tab: tag patterns, by chart title."""
        from tensorboard.plugins.custom_scalar import layout_pb2

        chart_fields = [
            {"title": title, "multiline": {"tag": tags}} for title, tags in charts.items()
        ]
        layout = layout_pb2.Layout(category=[{"title": "Information", "chart": chart_fields}])
        self._write_value(
            0,
            tag="custom_scalars__config__",
            tensor={
                "dtype": "DT_STRING",
                "string_val": [layout.SerializeToString()],
                "tensor_shape": {},
            },
            metadata={"plugin_data": {"plugin_name": "custom_scalars"}},
        )

    def close(self) -> None:
        self._records.close()


def read_curves(log_directory: Path) -> dict[str, list[tuple[int, float]]]:
    """Returns the `(step, value)` points of each scalar tag, as TensorBoard shows them."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(
        str(log_directory), {"scalars": 0, "images": 1, "histograms": 1}
    ).Reload()
    return {
        tag: [(point.step, point.value) for point in events.Scalars(tag)]
        for tag in events.Tags()["scalars"]
    }
