"""A sample quality score for the logs, and diagnostics of training failures."""

from typing import Any, NamedTuple

import keras
import numpy as np

from migan_keras.callbacks import diagnostics
from migan_keras.data import adapters, batches, subsets
from migan_keras.evaluation import distances, extractors
from migan_keras.losses import mutual_information
from migan_keras.utils.console import log_message
from migan_keras.utils.errors import InputError

_MAX_EXAMPLES = 1000
_MAX_LOGIT_EXAMPLES = 256
# Random features do not register what feature heads improve. DINOv2 costs more, so it gets fewer
# and smaller images.
_HEADS_EXTRACTOR, _MAX_HEADS_EXAMPLES = "dinov2@56", 128
# An almost untrained generator would trigger every diagnostic.
_MIN_DIAGNOSTIC_STEP = 500


class EvaluationResult(NamedTuple):
    distance: float
    samples: np.ndarray
    logits: dict[str, np.ndarray]


class HeldOutScore(keras.callbacks.Callback):
    """Adds `held_out_distance` to each epoch's logs, and reports common training failures.

    The score is the Frechet distance between 1,000 samples and held-out examples, in fixed random
    features. For a model with `feature_heads`, it uses 128 of each, in DINOv2 features at 56 px.
    Lower is better: monitor it with `mode="min"`. It compares the checkpoints of a run, not
    different data sets.

    Args:
        held_out: Real examples that the model does not train on, as an array or from `load_data`;
            for a conditional model, `(examples, labels)`. By default, `fit`'s `validation_data`
            or, failing that, the training data, in which case overfitting cannot be detected.

    Attributes:
        diagnostics: The messages so far, under `"saturation"`, `"collapse"` and `"overfitting"`.
        uses_dinov2: Whether the score of the current `fit` is in DINOv2 features.

    Example:

    >>> model = mk.from_recipe("gaussians_gan")
    >>> score = mk.callbacks.HeldOutScore(mk.load_data("gaussians", "test"))
    >>> history = model.fit(mk.load_data("gaussians"), callbacks=[score])  # doctest: +SKIP
    >>> history.history["held_out_distance"]  # doctest: +SKIP
    """

    adds_logs = True

    def __init__(self, held_out: Any = None) -> None:
        super().__init__()
        self.held_out = batches.make_restartable(held_out)
        self.diagnostics: dict[str, str] = {}
        self._previous_kinds: set[str] = set()
        self._dinov2: tuple[extractors.Extractor, np.ndarray] | None = None

    def set_data(self, train: Any, validation: Any, batch_size: int) -> None:
        """Receives the validated data from `fit`."""
        spec, self._batch_size = self.model.data_spec, batch_size
        if self.held_out is not None:
            examples, labels = batches.unpack_batch(self.held_out)
            validation = adapters.validate_inputs(examples, labels, spec, "held_out")
        self._train = _sample_subset(train, spec)
        self._real = _sample_subset(validation, spec) or self._train
        if self._real is None or len(self._real[0]) < 2:
            raise InputError("The score needs real examples: pass at least 2 as held_out.")
        self._extractor = extractors.create_random_extractor(spec.quantize(self._real[0]))
        self._real_features = self._extractor.extract(spec.quantize(self._real[0]))
        self._dinov2 = None
        if self.model.options.feature_heads:
            real = spec.quantize(self._real[0][:_MAX_HEADS_EXAMPLES])
            try:
                extractor = extractors.resolve_extractor(_HEADS_EXTRACTOR, real)
                self._dinov2 = extractor, extractor.extract(real)
            except extractors.WeightsUnavailableError:
                log_message(
                    "DINOv2 could not be downloaded: the held-out score uses random features."
                )

    @property
    def uses_dinov2(self) -> bool:
        return self._dinov2 is not None

    def _score_samples(self, samples: np.ndarray, random_features: np.ndarray) -> float:
        if self._dinov2 is None:
            return distances.compute_frechet_distance(self._real_features, random_features)
        extractor, real_features = self._dinov2
        features = extractor.extract(self.model.data_spec.quantize(samples[:_MAX_HEADS_EXAMPLES]))
        return distances.compute_frechet_distance(real_features, features)

    def _generate_samples(self, model: Any) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
        labels = [np.resize(y, _MAX_EXAMPLES) for y in self._real[1:]]
        samples = model.sample(_MAX_EXAMPLES, 0, *labels)
        return samples, labels, self._extractor.extract(model.data_spec.quantize(samples))

    def compute_distance(self, model: Any) -> float:
        """Returns the score of `model`, which may be another model of the same data."""
        samples, _, features = self._generate_samples(model)
        return self._score_samples(samples, features)

    def evaluate_model(self, logs: dict[str, float]) -> EvaluationResult:
        """Scores the model that is being trained, and runs the diagnostics."""
        model = self.model
        samples, labels, features = self._generate_samples(model)
        logits = {
            "generated": model.logits(
                samples[:_MAX_LOGIT_EXAMPLES], *(y[:_MAX_LOGIT_EXAMPLES] for y in labels)
            )
        }
        for name, arrays in (("train", self._train), ("held_out", self._real)):
            if arrays is not None and (name == "train" or arrays is not self._train):
                logits[name] = model.logits(*(array[:_MAX_LOGIT_EXAMPLES] for array in arrays))
        if model.step >= _MIN_DIAGNOSTIC_STEP:
            messages = {"collapse": diagnostics.detect_mode_collapse(self._real_features, features)}
            if "bound_bits" in logs:
                messages["saturation"] = diagnostics.detect_discriminator_saturation(
                    logs.get("bound_x_bits", logs["bound_bits"]), compute_upper_bound_bits(model)
                )
            if len(logits) == 3:
                can_augment = model.data_spec.is_image and model.objective.augmentation is None
                messages["overfitting"] = diagnostics.detect_discriminator_overfitting(
                    logits["train"], logits["held_out"], can_augment
                )
            self._log_diagnostics(
                {kind: text for kind, text in messages.items() if text}, model.step
            )
        return EvaluationResult(self._score_samples(samples, features), samples, logits)

    def _log_diagnostics(self, messages: dict[str, str], step: int) -> None:
        """Logs each kind of message once, when two consecutive evaluations have produced it."""
        for kind in sorted(messages.keys() & self._previous_kinds - self.diagnostics.keys()):
            self.diagnostics[kind] = messages[kind]
            log_message(f"Step {step:,}. {messages[kind]}")
        self._previous_kinds = set(messages)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs["held_out_distance"] = self.evaluate_model(logs).distance


def compute_upper_bound_bits(model: Any) -> float:
    """Returns H(pi) in bits: the maximum of the mutual information."""
    return mutual_information.compute_binary_entropy(model.pi) * mutual_information.BITS_PER_NAT


def _sample_subset(data: Any, spec: Any) -> Any:
    """Returns a fixed random subset of validated data as arrays; `None` for a one-pass iterator."""
    if data is None or batches.is_single_pass(data):
        return None
    return subsets.sample_arrays(data, spec, _MAX_EXAMPLES)
