import pytest

from migan_cli import usage
from migan_cli.errors import UsageError


@pytest.mark.parametrize("flag", ["--image-size", "--image_size"])
def test_flags_accept_hyphens_or_underscores(flag):
    arguments, options = usage.parse("train", [flag, "32", "recipe", "--encoder"])
    assert (arguments, options["image_size"], options["encoder"]) == (["recipe"], "32", True)


@pytest.mark.parametrize("name", usage.COMMANDS)
def test_help_separates_each_flag_from_its_description(name):
    help_text = usage.format_help(name)
    assert all(f"--{flag.replace('_', '-')}  " in help_text for flag in usage.COMMANDS[name].flags)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--seed 0 --set seed=0", "--set seed conflicts with --seed"),
        (
            "--set generator-learning-rate=1 --generator-learning-rate 2",
            "--generator-learning-rate",
        ),
        ("--data photos --set source=mnist", "conflicts with --data"),
        ("--encoder --set model=gan", "conflicts with --encoder"),
        ("--image-size 8 --set shape=[9,9,1]", "conflicts with --image-size"),
    ],
)
def test_set_conflicts_with_dedicated_flag(line, message):
    with pytest.raises(UsageError, match=message):
        usage.parse("train", line.split())
