import pytest

from migan_cli.errors import UsageError
from migan_cli.overrides import parse_assignments


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("hinge", "hinge"),
        ('"12"', "12"),
        ("two words, a=b", "two words, a=b"),
        ("mnist@train+test", "mnist@train+test"),
        ("my_package>MyLoss", "my_package>MyLoss"),
        ("./photos", "./photos"),
        ("true", True),
        ("False", False),
        ("None", None),
        ("20_000", 20_000),
        ("1e-3", 0.001),
        (".5", 0.5),
        ("[1, 0.1]", [1, 0.1]),
        ("(1,0)", (1, 0)),
        ("1,0", (1, 0)),
        (
            '{name = "RandomZoom", height_factor = 0.1}',
            {"name": "RandomZoom", "height_factor": 0.1},
        ),
        ('{"name": "RandomFlip"}', {"name": "RandomFlip"}),
    ],
)
def test_value_parses_as_toml_python_literal_or_string(text, expected):
    value = parse_assignments([f"field-name = {text}"])["field_name"]
    assert value == expected and type(value) is type(expected)


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["mirror"], "NAME=VALUE"),
        (["=1"], "NAME=VALUE"),
        (["r1="], "NAME=VALUE"),
        (["r1=1", "r1=2"], "given twice"),
        (["r1=[1,"], "not valid TOML"),
        (["augment={name=RandomFlip}"], "double quotes"),
    ],
)
def test_invalid_assignment_raises(assignments, message):
    with pytest.raises(UsageError, match=message):
        parse_assignments(assignments)
