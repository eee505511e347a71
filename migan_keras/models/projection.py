"""Finds the latent of an example by gradient descent on the EMA generator."""

import math
import numbers
from typing import TYPE_CHECKING, Any

import numpy as np
from keras import ops

from migan_keras.backend import backend, keras_internals
from migan_keras.models import inference
from migan_keras.utils.console import create_progress_bar
from migan_keras.utils.errors import InputError

if TYPE_CHECKING:
    from migan_keras.models.inference_model import InferenceModel

Tensor = Any

DEFAULT_STEPS = 150
MAX_STEPS = 100_000

_START_COUNT, _CANDIDATES_PER_START = 4, 16
_TRIAL_STEP_DIVISOR = 6
_LEARNING_RATE, _BETA_1, _BETA_2 = 0.3, 0.9, 0.9
_PRIOR_WEIGHT = 0.15
# This additional weight decays to 0. Without it, early steps end in local minima at large norms.
_INITIAL_PRIOR_WEIGHT = 1.5
# About the error of rounding to uint8. It keeps the logarithm finite at an exact match.
_MIN_SQUARED_ERROR = 1e-5


def draw_candidates(example_count: int, latent_dim: int, seed: int | None) -> np.ndarray:
    """Returns random initial latents. Examples share them, so a result is independent of order."""
    random = inference.create_random_generator(seed)
    shape = (_START_COUNT * _CANDIDATES_PER_START, latent_dim)
    candidates = random.standard_normal(shape, np.float32)
    return np.broadcast_to(candidates, (example_count, *candidates.shape))


class Projector:
    """Minimises log(mean squared error) + weight * mean(z^2) with Adam, for each example.

    This is the MAP estimate under Gaussian noise of unknown variance. The prior therefore restrains
    the latent of an example that the generator cannot match, and hardly biases an exact match.

    Args:
        model: The model whose EMA generator is inverted.
        steps: The number of gradient steps.
        seed: The seed of the random initial latents.
    """

    def __init__(
        self, model: "InferenceModel", steps: int = DEFAULT_STEPS, seed: int | None = 0
    ) -> None:
        if not isinstance(steps, numbers.Integral) or not 0 <= steps <= MAX_STEPS:
            raise InputError(
                f"steps must be an integer from 0 to {MAX_STEPS:,}. Received: {steps=}"
            )
        self.model: InferenceModel = model
        self.steps: int = int(steps)
        self.seed: int | None = seed

    def project_arrays(self, arrays: list[Any]) -> np.ndarray:
        """Returns a latent for each row of the validated `[examples]` or `[examples, labels]`."""
        with create_progress_bar() as bar:
            task = bar.add_task("Projecting", total=len(arrays[0]))

            def project_batch(*batch: np.ndarray) -> np.ndarray:
                latents = self._project_batch(list(batch))
                bar.advance(task, len(latents))
                return latents

            return inference.run_in_batches(project_batch, arrays, self.model.data_spec.shape)

    def _project_batch(self, batch: list[np.ndarray]) -> np.ndarray:
        def run_descent(candidates: np.ndarray, steps: int) -> np.ndarray:
            # The step count is an input, so that one compiled function serves every value.
            step_counts = np.full(len(candidates), steps, np.int32)
            return self.model.run_inference(
                self._optimize_latents, [candidates, step_counts, *batch]
            )

        candidates = self.model.propose_latents(batch, self.seed)
        if candidates.shape[1] > 1:
            # The closest candidate often leads to a local minimum, which a short trial reveals.
            groups = np.split(candidates, _START_COUNT, axis=1)
            trials = [run_descent(group, self.steps // _TRIAL_STEP_DIVISOR) for group in groups]
            # Repeating them gives the shape of a group, which is compiled already.
            candidates = np.stack(trials * (_CANDIDATES_PER_START // _START_COUNT), axis=1)
        return run_descent(candidates, self.steps)

    def _compute_losses(self, z: Tensor, *batch: Tensor) -> Tensor:
        # A random layer's state must not leave the body of a compiled loop.
        with keras_internals.discard_assignments():
            errors = self.model.compute_generation_errors(z, *batch)
        return ops.log(errors + _MIN_SQUARED_ERROR) + _PRIOR_WEIGHT * ops.mean(z * z, axis=1)

    def _optimize_latents(self, candidates: Tensor, step_counts: Tensor, *batch: Tensor) -> Tensor:
        """Returns the latents with the lowest loss among `candidates` and the iterates."""
        step_count = step_counts[0]

        def evaluate_candidate(index: Tensor, best: Any) -> Any:
            z = _clip_norms(ops.take(candidates, index, axis=1))
            return _select_lower(best, z, self._compute_losses(z, *batch))

        def apply_adam_step(index: Tensor, state: Any) -> Any:
            z, momentum, velocity, best = state
            losses, _, pull_back = backend.compute_vjp(
                lambda z: (self._compute_losses(z, *batch), ()), [], [z]
            )
            (gradient,) = pull_back(ops.ones_like(losses))[1]
            step = ops.cast(index, "float32")
            decay = (1 + ops.cos(math.pi * step / ops.cast(step_count, "float32"))) / 2
            gradient += _INITIAL_PRIOR_WEIGHT * decay**2 * 2 * z / z.shape[1]
            momentum = _BETA_1 * momentum + (1 - _BETA_1) * gradient
            velocity = _BETA_2 * velocity + (1 - _BETA_2) * ops.square(gradient)
            correction = ops.sqrt(1 - _BETA_2 ** (step + 1)) / (1 - _BETA_1 ** (step + 1))
            update = _LEARNING_RATE * decay * correction * momentum / (ops.sqrt(velocity) + 1e-8)
            return _clip_norms(z - update), momentum, velocity, _select_lower(best, z, losses)

        zeros = ops.zeros_like(candidates[:, 0])
        best = ops.fori_loop(
            0, candidates.shape[1], evaluate_candidate, (zeros, zeros[:, 0] + math.inf)
        )
        return ops.fori_loop(0, step_count, apply_adam_step, (best[0], zeros, zeros, best))[3][0]


def _select_lower(best: tuple[Tensor, Tensor], z: Tensor, losses: Tensor) -> tuple[Tensor, Tensor]:
    """Updates the rows of `best`, a pair of latents and losses, where `losses` are lower."""
    is_lower = losses < best[1]
    return ops.where(is_lower[:, None], z, best[0]), ops.where(is_lower, losses, best[1])


def _clip_norms(z: Tensor) -> Tensor:
    """Limits each norm to sqrt(latent_dim) + 3, which under 0.01% of the prior's draws exceed."""
    max_norm = math.sqrt(z.shape[1]) + 3
    return z * (max_norm / ops.maximum(ops.sqrt(ops.sum(z * z, axis=1, keepdims=True)), max_norm))
