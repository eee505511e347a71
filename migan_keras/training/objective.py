"""The loss, penalties and augmentation of a model, and their construction from options."""

import dataclasses
import inspect
from typing import Any

import keras

from migan_keras import losses, penalties
from migan_keras.augmentation import Augmentation
from migan_keras.losses import AdversarialLoss, MutualInformation
from migan_keras.penalties import Penalty
from migan_keras.training.options import ObjectiveOptions
from migan_keras.utils.errors import InputError, create_unknown_name_error

LOSSES = {
    "mutual_information": MutualInformation,
    "hinge": losses.Hinge,
    "wasserstein": losses.Wasserstein,
    "least_squares": losses.LeastSquares,
    "relativistic": losses.Relativistic,
}
# Each name is also the option that holds the penalty's weight.
PENALTIES = {
    "r1": penalties.R1,
    "r2": penalties.R2,
    "gradient_penalty": penalties.GradientPenalty,
    "lecam": penalties.LeCam,
}


@dataclasses.dataclass(frozen=True)
class Objective:
    """The components that define what the networks minimise. A compiled model has one."""

    loss: AdversarialLoss
    penalties: tuple[Penalty, ...]
    augmentation: Augmentation | None

    @property
    def variables(self) -> list[Any]:
        components = (self.loss, *self.penalties, self.augmentation)
        return [v for component in components if component for v in component.variables]

    def build(
        self, pi: float, shape: tuple[int, ...], value_range: Any, position_count: int
    ) -> None:
        """Validates the components for a model, and creates any state that they still lack."""
        self.loss.validate_pi(pi)
        for penalty in self.penalties:
            if not penalty.variables:
                penalty.build(position_count)
        if self.augmentation:
            self.augmentation.build(shape, value_range)


def _resolve_spec(kind: str, spec: Any, built_in: dict[str, Any], base_class: type) -> Any:
    """Returns the component that `spec` names. Nothing is imported, so a file cannot run code."""
    if not isinstance(spec, str | dict):
        return spec
    arguments = {"name": spec} if isinstance(spec, str) else dict(spec)
    name = arguments.pop("name", None)
    available = built_in | {
        key: value
        for key, value in keras.saving.get_custom_objects().items()
        if not key.startswith("migan_keras>")
        and (issubclass(value, base_class) if inspect.isclass(value) else kind == "augmentation")
    }
    target = available.get(str(name)) or built_in.get(str(name).lower())
    if target is None:
        error = create_unknown_name_error(kind, name, available)
        raise type(error)(
            f"{error} Your own needs @keras.saving.register_keras_serializable(package), and is "
            'then named "package>Name" in a program that imports it.'
        )
    if inspect.isfunction(target) and not arguments:
        return target
    try:
        return target(**arguments)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {kind} {name!r} cannot take {arguments}: {error}") from None


def _create_component(kind: str, spec: Any, built_in: dict[str, Any], base_class: type) -> Any:
    component = _resolve_spec(kind, spec, built_in, base_class)
    if inspect.isclass(component):
        raise InputError(f"Pass an instance as the {kind}, such as {component.__name__}().")
    if not isinstance(component, base_class):
        raise InputError(
            f"A {kind} must be one of {', '.join(built_in)}, or an instance of a subclass of "
            f"{base_class.__name__}. Received: {kind}={spec!r}"
        )
    return component


def _create_loss(spec: Any, options: ObjectiveOptions) -> AdversarialLoss:
    loss = _create_component("loss", spec, LOSSES, AdversarialLoss)
    if isinstance(spec, str) and type(loss) is MutualInformation:
        return MutualInformation(options.generator_loss)
    return loss


def _create_augmentation(spec: Any, probability: float | str) -> Augmentation | None:
    if isinstance(spec, bool):
        return Augmentation(probability=probability) if spec else None
    layers = {k: v for k, v in vars(keras.layers).items() if k.startswith(("Random", "Gaussian"))}
    transform = _resolve_spec("augmentation", spec, layers, keras.layers.Layer)
    return (
        transform if isinstance(transform, Augmentation) else Augmentation(transform, probability)
    )


def resolve_overrides(
    options: ObjectiveOptions, loss: Any = None, penalties: Any = None, augmentation: Any = None
) -> dict[str, Any]:
    """Converts the arguments of `compile` that are not `None` to fields of `Objective`."""
    overrides: dict[str, Any] = {}
    if loss is not None:
        overrides["loss"] = _create_loss(loss, options)
    if penalties is not None:
        specs = penalties if isinstance(penalties, list | tuple) else [penalties]
        overrides["penalties"] = tuple(
            _create_component("penalty", spec, PENALTIES, Penalty) for spec in specs
        )
    if augmentation is not None:
        probability = options.augment_probability if augmentation is True else 1.0
        overrides["augmentation"] = _create_augmentation(augmentation, probability) or False
    return overrides


def create_objective(options: ObjectiveOptions, **overrides: Any) -> Objective:
    """Constructs the components that `options` describe, except for those in `overrides`."""
    if "loss" not in overrides:
        overrides["loss"] = _create_loss(options.loss, options)
        if options.generator_loss != "normalized" and options.loss != "mutual_information":
            raise InputError(
                'generator_loss applies only to loss="mutual_information". Set it to "normalized". '
                f"Received: loss={options.loss!r}, generator_loss={options.generator_loss!r}"
            )
    if "penalties" not in overrides:
        weighted = [
            penalty_class(weight, options.penalty_interval)
            for name, penalty_class in PENALTIES.items()
            if (weight := getattr(options, name))
        ]
        overrides |= resolve_overrides(options, penalties=[*weighted, *options.penalties])
    if "augmentation" not in overrides:
        if options.augment is False and options.augment_probability != "adaptive":
            raise InputError("augment_probability has no effect without augment. Set augment=True.")
        augmentation = _create_augmentation(options.augment, options.augment_probability)
        overrides["augmentation"] = augmentation
    return Objective(overrides["loss"], overrides["penalties"], overrides["augmentation"] or None)
