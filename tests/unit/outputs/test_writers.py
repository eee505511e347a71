import itertools
import os
from pathlib import Path

import pytest
from file_support import read_files

from migan_keras.outputs import writers
from migan_keras.utils import files


@pytest.mark.parametrize("failing_index", range(4))
@pytest.mark.parametrize("is_renamed", [False, True])
def test_an_interrupted_directory_update_is_rolled_back(monkeypatch, failing_index, is_renamed):
    expected = {"replaced": b"old", "stale": b"old", "unrelated": b"old"}
    Path("output").mkdir()
    for name, content in expected.items():
        Path("output", name).write_bytes(content)
    call_indices = itertools.count()

    def rename_or_interrupt(source, destination):
        is_interrupted = next(call_indices) == failing_index
        if is_renamed or not is_interrupted:
            os.rename(source, destination)
        if is_interrupted:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", rename_or_interrupt)
    with (
        pytest.raises(KeyboardInterrupt),
        files.stage_directory(Path("output"), [Path("output/stale")]) as staging_directory,
    ):
        for name in ("added", "replaced"):
            (staging_directory / name).write_bytes(b"new")
    assert read_files("output") == expected
    assert sorted(os.listdir("output")) == sorted(expected)


@pytest.mark.parametrize("cell", ["=1+1", " @SUM(A1)", "\t+cmd", "-1+2", "\uff1dA1"])
def test_a_formula_is_escaped(cell):
    assert writers.escape_cell(cell) == f"'{cell}"


@pytest.mark.parametrize("cell", ["<=50K", "(none)", "-1", "-0.5", "-", -3])
def test_other_cells_are_unchanged(cell):
    assert writers.escape_cell(cell) == cell
