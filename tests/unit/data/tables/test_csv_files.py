from pathlib import Path

import pandas as pd
import pytest

import migan_keras as mk
from migan_keras.data.tables import csv_files
from migan_keras.outputs.writers import write_table

CLEAN = "country,price,count,code\nNA,1.5,3,007\nNO,,4,120\nCôte,2.25,5,007\n"


def read_text(text, encoding="utf-8", **declared_types):
    Path("table.csv").write_bytes(text.encode(encoding))
    return csv_files.read_csv(Path("table.csv"), declared_types)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",,", ",N/A,").replace(",", " , "),
        "\n" + CLEAN.replace("\n", ",,\n") + ",,,,,\n",
        ",country,price,count,code\n0,NA,1.5,3,007\n1,NO,?,4,120\n2,Côte,2.25,5,007\n",
    ],
)
def test_spreadsheet_forms_give_the_same_table(text):
    frame = read_text(text)
    assert frame.fillna({"price": -1}).to_dict("list") == {
        "country": ["NA", "NO", "Côte"],
        "price": [1.5, -1, 2.25],
        "count": [3, 4, 5],
        "code": ["007", "120", "007"],
    }
    assert frame["count"].dtype == "int64"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Sales 2024\n" + CLEAN, "Remove any title"),
        ("Sales 2024,,,\n" + CLEAN, "Column 2 .* no name in row 1"),
        (CLEAN + "Total,3.75,12,\n", "Row 5 .* footer"),
        (CLEAN + CLEAN, "occur again"),
        ("1.5,7,2\n2.5,4,1\n", "look like data"),
        ("a;b\n1,500;1\n2,250;2\n", "Row 2 has '1,500' in the column 'a'"),
        ("a,b\n$5,1\n$6,2\n", "Row 2 has '\\$5'"),
        ("a,b\n01/02/2024,1\n03/02/2024,2\n", "dates as 2024-01-31"),
        ("a,b\n" + "1,x\n" * 20 + "#DIV/0!,x\n", "Row 22 has '#DIV/0!'"),
        ("a,b\n", "no rows"),
    ],
)
def test_ambiguous_file_raises_with_the_cause(text, message):
    with pytest.raises(mk.InputError, match=message):
        read_text(text)


def test_other_encoding_is_refused_and_declared_text_is_kept():
    with pytest.raises(mk.InputError, match="CSV UTF-8"):
        read_text(CLEAN, "cp1252")
    assert read_text("a,b\n$5,1\n$6,2\n", a="categorical")["a"].tolist() == ["$5", "$6"]


def test_written_text_is_not_a_formula_and_reads_back():
    frame = pd.DataFrame({"=name": ["=1+1", "@x", "<=50K", None], "x": [-1.5, 2, 3, 4]})
    write_table(Path("out.csv"), frame)
    lines = Path("out.csv").read_text("utf-8-sig").splitlines()
    assert lines == ["'=name,x", "'=1+1,-1.5", "'@x,2.0", "<=50K,3.0", ",4.0"]
    assert csv_files.read_csv(Path("out.csv"), {}).fillna("").values.tolist() == (
        frame.fillna("").values.tolist()
    )


def test_other_cells_resolve_number_and_date_formats():
    frame = read_text("count;price;day\n4.218;1,5;01.02.2024\n12;1.000,250;31.01.2024\n")
    assert frame.to_dict("list") == {
        "count": [4218, 12],
        "price": [1.5, 1000.25],
        "day": [pd.Timestamp(2024, 2, 1), pd.Timestamp(2024, 1, 31)],
    }
