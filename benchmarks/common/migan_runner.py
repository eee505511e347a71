"""The `Trainer` that runs migan-keras, through `fit`."""

import functools
from typing import Any

import numpy as np

import migan_keras as mk  # isort: skip
import keras

from common.timing import measure_seconds
from migan_keras.backend import device
from migan_keras.training import precision


class Trainer:
    def __init__(self, job: dict[str, Any], images: np.ndarray) -> None:
        recipe = mk.load_recipe(job["recipe"]).replace(**job["overrides"])
        self.recipe, self.model, self.images = recipe, recipe.build(), images
        # Recompile with the job's options, and with unbuilt copies of the recipe's optimizers.
        group, optimizers = self.model.optimizer, {}
        for name in ("generator", "discriminator", "encoder"):
            if name in group.get_learning_rates():
                optimizer = getattr(group, name)
                optimizers[f"{name}_optimizer"] = optimizer.from_config(optimizer.get_config())
        options = {"precision": recipe.training.precision} | job.get("compile_options", {})
        self.model.compile(**optimizers, **options)
        self.dtype = keras.DTypePolicy(self.model.training_policy or "float32").compute_dtype

    def train_steps(self, step_count: int) -> None:
        self.model.fit(self.images, steps_per_epoch=step_count, verbose=0)

    def set_schedule_progress(self, fraction: float) -> None:
        if fraction:
            self.model.training_state.schedule_steps.assign(self.model.step / fraction)

    def generate_images(self, count: int) -> np.ndarray:
        return self.model.sample(count, seed=0)

    @functools.cached_property
    def ali_model(self) -> Any:
        """An untrained ALI on networks of the same size."""
        return self.recipe.replace(model="ali").build()

    def encode_images(self, images: np.ndarray) -> np.ndarray:
        return self.ali_model.encode(images)

    def get_metadata(self) -> dict[str, Any]:
        # Per real example, the generator processes one example and the discriminator two. Each
        # takes one forward and two backward products, at two operations per multiply-add.
        multiply_add_count = precision.count_multiply_adds(self.model.generator)
        multiply_add_count += 2 * precision.count_multiply_adds(self.model.discriminator)
        return {
            "dtype": self.dtype,
            "flop": 6 * multiply_add_count,
            "hardware": device.get_hardware_name(),
        }

    def measure_matmul_rate(self) -> float:
        """Returns the floating-point operations per second of a large matrix product."""
        size = 8192 if device.has_accelerator() else 1536
        matrix = keras.ops.ones((size, size), self.dtype)

        def multiply_matrices() -> None:
            keras.ops.convert_to_numpy(keras.ops.matmul(matrix, matrix)[0])

        multiply_matrices()
        return 2 * size**3 / measure_seconds(multiply_matrices, 4)
