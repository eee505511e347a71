"""The conversions of the data of `fit` and `evaluate` that differ between kinds of model."""

from typing import Any

from migan_keras.data import adapters
from migan_keras.data.batch_stream import BatchStream
from migan_keras.data.training_inputs import TrainingInputs


class InputPipeline:
    """Passes examples, and a conditional model's labels, to the step as they are.

    A model replaces it by setting `pipeline_class` to a subclass.
    """

    def __init__(self, model: Any) -> None:
        self.model = model

    def create_training_inputs(self, x: Any, y: Any, **options: Any) -> TrainingInputs:
        """Validates and splits the data of `fit`. `options` are those of `TrainingInputs`."""
        return TrainingInputs(x, y, self.model.data_spec, **options)

    def validate_inputs(self, x: Any, y: Any, argument_name: str = "The data") -> Any:
        """Returns data for `test_step`, as `adapters.validate_inputs` does."""
        return adapters.validate_inputs(x, y, self.model.data_spec, argument_name)

    def select_network_inputs(self, data: Any) -> Any:
        """Returns the part of validated `data` that the networks take as inputs."""
        return data

    def create_stream(
        self, arrays: tuple[Any, ...], batch_size: int, steps: int | None, shuffle: bool
    ) -> BatchStream:
        """Returns the batches for `train_step`."""
        return BatchStream(arrays, batch_size, steps, shuffle)


def create_pipeline(model: Any) -> InputPipeline:
    return getattr(model, "pipeline_class", InputPipeline)(model)
