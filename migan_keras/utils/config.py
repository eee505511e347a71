"""Validated configuration objects, and the check of stored format versions."""

from typing import Any, Literal, get_origin

import pydantic

from migan_keras.utils.errors import InputError, create_unknown_name_error

_TYPE_DESCRIPTIONS = {
    "boolean": "a boolean",
    "integer": "an integer",
    "number": "a finite number",
    "string": "a string",
    "object": "a dictionary",
    "null": "None",
}
_BOUND_OPERATORS = {
    "minimum": ">=",
    "exclusiveMinimum": ">",
    "maximum": "<=",
    "exclusiveMaximum": "<",
}


class Config(pydantic.BaseModel):
    """Base class of immutable configuration objects.

    An unknown, missing or invalid field raises `InputError`. The message for an invalid field lists
    every form that its annotation accepts. `Literal` fields are case-insensitive.
    """

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def __init__(self, /, **fields: Any) -> None:
        declared_fields = type(self).model_fields
        normalized_fields = dict(fields)
        for name, value in fields.items():
            if name not in declared_fields:
                raise create_unknown_name_error("field", name, declared_fields)
            if get_origin(declared_fields[name].annotation) is Literal and isinstance(value, str):
                normalized_fields[name] = value.lower()
        try:
            super().__init__(**normalized_fields)
        except pydantic.ValidationError as error:
            raise _convert_validation_error(error, type(self), fields) from None

    def replace(self, **fields: Any) -> Any:
        """Returns a validated copy in which `fields` have new values."""
        return type(self)(**(dict(self) | fields))


def _convert_validation_error(
    error: pydantic.ValidationError, config_class: type[Config], fields: dict[str, Any]
) -> InputError:
    """Returns an `InputError` that describes the first invalid field in `error`."""
    location = error.errors()[0]["loc"][:1]
    # A union has one entry for each of its members, and a tuple one for each invalid item.
    details = [detail for detail in error.errors() if detail["loc"][:1] == location]
    causes = [detail["ctx"]["error"] for detail in details if detail["type"] == "value_error"]
    if not location or len(causes) == len(details):
        return causes[0] if isinstance(causes[0], InputError) else InputError(str(causes[0]))
    name = str(location[0])
    if name not in fields:
        return InputError(f"The required field {name!r} is missing. Add it.")
    schema = config_class.model_json_schema()["properties"][name]
    explanation = causes[0] if causes else f"Received: {name}={fields[name]!r}"
    return InputError(f"Invalid {name}: expected {_describe_schema(schema)}. {explanation}")


def _describe_schema(schema: dict[str, Any]) -> str:
    """Returns every form that a JSON schema accepts, as "A, B or C"."""
    *forms, last_form = _list_accepted_forms(schema)
    return f"{', '.join(forms)} or {last_form}" if forms else last_form


def _list_accepted_forms(schema: dict[str, Any]) -> list[str]:
    if "anyOf" in schema:
        return [form for member in schema["anyOf"] for form in _list_accepted_forms(member)]
    if "const" in schema:
        return [repr(schema["const"])]
    if "enum" in schema:
        return [repr(value) for value in schema["enum"]]
    if "$ref" in schema:  # A nested `Config`.
        return [_TYPE_DESCRIPTIONS["object"]]
    if "prefixItems" in schema:
        items = [_describe_schema(item) for item in schema["prefixItems"]]
        container = "a pair" if len(items) == 2 else f"a list of {len(items)} items"
        content = f"each {items[0]}" if len(set(items)) == 1 else ", then ".join(items)
        return [f"{container} ({content})"]
    if "items" in schema:
        return [f"a list (each item {_describe_schema(schema['items'])})"]
    bounds = [
        f"{symbol} {schema[key]}" for key, symbol in _BOUND_OPERATORS.items() if key in schema
    ]
    description = _TYPE_DESCRIPTIONS.get(schema.get("type", ""), "any value")
    return [f"{description} {' and '.join(bounds)}".rstrip()]


def validate_format_version(version: Any, current_version: int, subject: object) -> int:
    """Checks the `format_version` that a stored file declares.

    Args:
        version: The stored value.
        current_version: The version that this release writes.
        subject: The file, for the error message.

    Returns:
        `version` as an integer from 1 to `current_version`.
    """
    if not str(version).isdecimal() or int(version) < 1:
        raise InputError(
            f"{subject} has an invalid format_version: expected a positive integer. "
            f"Received: format_version={version!r}"
        )
    if int(version) > current_version:
        raise InputError(
            f"{subject} was saved by a newer migan-keras: it has format_version={version}, and "
            f"this release reads up to {current_version}. Upgrade migan-keras."
        )
    return int(version)
