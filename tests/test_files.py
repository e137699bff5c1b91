from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxridge import datasets
from jaxridge.files import tables
from jaxridge.files.tables import Layout, read_table

TOBACCO = datasets.tobacco()
CLEAN = TOBACCO.to_csv(index=False, lineterminator="\n")
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def read(tmp_path):
    def read(text, name="data.csv", saved_as="utf-8", **layout):
        path = tmp_path / name
        path.write_bytes(text.encode(saved_as))
        return read_table(path, Layout(**layout))

    return read


def assert_tobacco(table):
    assert list(table.columns) == list(TOBACCO.columns)
    assert all(dtype.kind in "if" for dtype in table.dtypes)
    np.testing.assert_allclose(table, TOBACCO, rtol=1e-15)


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "decimal commas and thousands points": EUROPEAN.replace(";10", ";1.0").replace("1.0,", "10,"),
    "decimal commas and no-break spaces": EUROPEAN.replace("1040,", "1\u00a0040,"),
    "quoted decimal commas": TOBACCO.to_csv(index=False, decimal=","),
    "thousands commas": CLEAN.replace("1040.22", '"1,040.22"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "title": "Tobacco, second batch\n\n" + CLEAN,
    "padded title": "Tobacco;;;;\n;;;;\n" + EUROPEAN,
    "export details": "Year,2016\nSource,lab\n" + CLEAN,
    "separator hint": "sep=;\n" + EUROPEAN,
    "spaces": CLEAN.replace(",", " , "),
    "empty edge columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_a_file_as_people_save_it_gives_the_clean_table(read, text):
    assert_tobacco(read(text))


LEFT_OUT = {
    "row labels": TOBACCO.to_csv(),
    "row 32 is a total": CLEAN + ",".join(f"{total:.2f}" for total in TOBACCO.sum()),
    "row 33 is a total": CLEAN + "\nMean,6.6,19.7,25.3,762",
    "row 32 is a total or a note": CLEAN + "Source: the laboratory\n",
    "'notes' is empty": f"{HEADER},notes\n{BODY}",
    "row 2 has no numbers": f"{HEADER}\n%,%,%,%,\n{BODY}",
}


@pytest.mark.parametrize("warning", LEFT_OUT)
def test_what_is_not_data_is_left_out_with_a_warning(read, warning):
    with pytest.warns(UserWarning, match=warning):
        assert_tobacco(read(LEFT_OUT[warning]))


REFUSED = {
    "is empty": "",
    "no rows of numbers": HEADER,
    "single column.*--sep": CLEAN.replace(",", " "),
    "row 1 holds only numbers.*--header-row": BODY,
    "rows 1 and 2.*--header-row": f"{HEADER}\n%,%,%,%,cal\n{BODY}",
    "row 2 has '1.234'.*--decimal": "x;y\n1.234;5\n2.345;6\n",
    "row 2 has '1,234'.*--decimal": 'x,y\n"1,234",5\n"2,345",6\n',
    "row 3 has '1.5' but row 2 has '2,5'.*--decimal": "x;y\n2,5;5\n1.5;6\n",
    "row 3 has a value in column 6": CLEAN.replace("6.2,", "6,2,"),
    "Expected 5 fields in line 302": CLEAN + BODY * 9 + "1,2,3,4,5,6\n",
}


@pytest.mark.parametrize("message", REFUSED)
def test_an_unclear_file_is_refused_with_the_cause(read, message):
    with pytest.raises(ValueError, match=message):
        read(REFUSED[message])


def test_options_settle_an_unclear_file(read):
    assert_tobacco(read(CLEAN.replace(",", " "), sep=" "))
    assert_tobacco(read(f"a,b,c,d,e\n{CLEAN}", header_row=2))
    assert read("x;y\n1.234;5\n2.345;6\n", decimal=",").x.tolist() == [1234, 2345]
    assert read("x;y\n1.234;5\n2.345;6\n", decimal=".").x.tolist() == [1.234, 2.345]


def test_another_encoding_needs_its_name(read):
    with pytest.raises(ValueError, match="--encoding"):
        read(CLEAN, saved_as="utf-16")
    assert_tobacco(read(CLEAN, saved_as="utf-16", encoding="utf-16"))


def test_the_decimal_mark_may_show_only_late_in_a_file(read):
    table = read("x;y\n" + "1.250;2\n" * 300 + "3;4,5\n")
    assert table.iloc[[0, -1]].to_numpy().tolist() == [[1250, 2], [3, 4.5]]


def test_rows_keep_the_files_numbers_and_stray_words_their_place(read):
    table = read("Title\n\nx;y\n1,5;2\n\nabout 3;NA\n2,5;4\n")
    assert table.x.to_dict() == {4: 1.5, 6: "about 3", 7: 2.5}
    assert table.y.isna().tolist() == [False, True, False]


def test_names_and_levels_that_look_like_something_else(read):
    table = read("NA,900,dose\n1,2,None\n3,4, high \n5,7,None\n")
    assert list(table.columns) == ["NA", "900", "dose"]
    assert table.dose.tolist() == ["None", "high", "None"]


def test_small_numbers_keep_their_digits(read):
    table = read("x,y\n0.00000000000000001234,1\n2.5,2\n")
    assert table.x.iloc[0] == pytest.approx(1.234e-17, rel=1e-12, abs=0)


def test_workbooks(tmp_path):
    path = tmp_path / "book.XLSX"
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame({"Notes": ["see the next sheet"]}).to_excel(book, sheet_name="about")
        TOBACCO.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
        book.sheets["data"]["A1"] = "Tobacco"
        book.sheets["data"]["B4"] = "5,5"
    assert_tobacco(read_table(path))
    with pd.ExcelWriter(path, engine="openpyxl", mode="a") as book:
        datasets.longley().to_excel(book, sheet_name="more", index=False)
    with pytest.raises(ValueError, match="--sheet"):
        read_table(path)
    assert_tobacco(read_table(path, Layout(sheet="data")))


def test_parquet_keeps_declared_categories(tmp_path):
    path = tmp_path / "data.parquet"
    TOBACCO.assign(batch=pd.Categorical(["1", "2"] * 15)).to_parquet(path)
    table = read_table(path)
    assert table.pop("batch").dtype == "category"
    assert_tobacco(table)


def test_parquet_decimals_are_numbers_and_a_named_index_is_a_column(tmp_path):
    path = tmp_path / "data.parquet"
    stored = {"price": [Decimal("1.250"), None], "note": ["1,5", "2"], "year": [2020, 2024]}
    pd.DataFrame(stored).set_index("year").to_parquet(path)
    table = read_table(path)
    assert table.loc[1].to_dict() == {"year": 2020, "price": 1.25, "note": 1.5}
    assert table.price.isna().tolist() == [False, True]


@pytest.mark.parametrize("name", ["data.xlsx", "data.parquet", "data.xls"])
def test_a_broken_binary_file_is_a_value_error(read, name):
    with pytest.raises(ValueError, match="(?i)xlsx|parquet"):
        read(CLEAN, name)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_CELLS"])
def test_a_file_over_a_limit_is_refused(tmp_path, monkeypatch, suffix, limit):
    path = tmp_path / f"data.{suffix}"
    getattr(TOBACCO, f"to_{suffix.replace('xlsx', 'excel')}")(path, index=False)
    monkeypatch.setattr(tables, limit, 100)
    with pytest.raises(ValueError, match="over the limit of 100"):
        read_table(path)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(*[st.floats(-1e9, 1e9)] * 2), min_size=1, max_size=3),
    st.sampled_from([",.", ";.", ";,", "\t.", "\t,", "|."]),
)
def test_saved_numbers_are_read_back(tmp_path_factory, rows, marks):
    frame = pd.DataFrame([(0.5, 0.25), *rows], columns=["a", "b"])
    path = tmp_path_factory.mktemp("saved") / "data.csv"
    frame.to_csv(path, sep=marks[0], decimal=marks[1], index=False)
    np.testing.assert_allclose(read_table(path), frame, rtol=1e-14, atol=1e-300)
