"""The error messages of `Config`, and the check of format versions."""

from typing import Annotated, Literal

import pytest
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt

from migan_keras.utils.config import Config, validate_format_version
from migan_keras.utils.errors import InputError
from migan_keras.utils.schedules import Scheduled


def reject_objects(value):
    if not isinstance(value, str | dict):
        raise InputError(f"Pass objects to compile(). Received: {value!r}")
    return value


Component = Annotated[str | dict, BeforeValidator(reject_objects)]


class ShapeConfig(Config):
    shape: tuple[PositiveInt, ...]


class ExampleConfig(Config):
    weight: Scheduled = 0.0
    probability: Annotated[float, Field(ge=0, le=1)] | Literal["adaptive"] = "adaptive"
    optimizer: Literal["adam", "muon", "sgd"] = "adam"
    steps: int = Field(1, ge=1, lt=100)
    minutes: PositiveFloat | None = None
    loss: Component = "hinge"
    augment: bool | Component = False
    data: ShapeConfig = ShapeConfig(shape=(1,))


SCHEDULE_FORMS = "a finite number >= 0 or a pair (each a finite number >= 0)"


@pytest.mark.parametrize(
    ("name", "value", "expected_forms"),
    [
        ("weight", -1, SCHEDULE_FORMS),
        ("weight", [1, -1], SCHEDULE_FORMS),
        ("weight", (1,), SCHEDULE_FORMS),
        ("weight", float("nan"), SCHEDULE_FORMS),
        ("probability", 2, "a finite number >= 0 and <= 1 or 'adaptive'"),
        ("probability", "auto", "a finite number >= 0 and <= 1 or 'adaptive'"),
        ("optimizer", "Lion", "'adam', 'muon' or 'sgd'"),
        ("steps", 1.5, "an integer >= 1 and < 100"),
        ("minutes", 0, "a finite number > 0 or None"),
        ("data", 3, "a dictionary"),
    ],
)
def test_invalid_field_error_lists_every_accepted_form(name, value, expected_forms):
    with pytest.raises(InputError) as error:
        ExampleConfig(**{name: value})
    assert str(error.value) == (
        f"Invalid {name}: expected {expected_forms}. Received: {name}={value!r}"
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"loss": 3}, r"^Pass objects to compile\(\)"),
        ({"augment": 3}, r"expected a boolean, a string or a dictionary\. Pass objects"),
        ({"data": {}}, "'shape' is missing"),
        ({"data": {"shape": [8, 0]}}, r"a list \(each item an integer > 0\).* shape=\[8, 0\]"),
        ({"stepz": 1}, "Did you mean 'steps'"),
    ],
)
def test_validator_nested_and_unknown_field_errors(fields, message):
    with pytest.raises(InputError, match=message):
        ExampleConfig(**fields)


def test_replace_validates_and_lowercases_literals():
    assert ExampleConfig(steps=2).replace(optimizer="Muon") == ExampleConfig(
        steps=2, optimizer="muon"
    )
    with pytest.raises(InputError, match="steps=0"):
        ExampleConfig().replace(steps=0)


def test_validate_format_version():
    assert validate_format_version("1", 2, "run.json") == 1
    for version, message in ((3, "Upgrade"), (0, "positive integer"), (None, "positive integer")):
        with pytest.raises(InputError, match=message):
            validate_format_version(version, 2, "run.json")
