"""Users' tables, as people really save them."""

import gzip
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from brdro_pipe.cache.rows import TEST, TRAIN, UNKNOWN, VAL
from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.limits import MAX_CLASSES, MAX_TEXT_CHARACTERS
from brdro_pipe.configs.settings import DataSettings
from brdro_pipe.stages.data.encoding import TableEncoder
from brdro_pipe.stages.data.load import load_data
from brdro_pipe.stages.data.new_inputs import read_labelled, read_new

ROWS = 100
RNG = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "pay": RNG.normal(500, 2000, ROWS).round(2),
        "age": RNG.integers(18, 80, ROWS),
        "city": RNG.choice(["Köln", "Saint-Denis, Réunion", "NA"], ROWS),
        "sex": RNG.choice(["female", "male"], ROWS),
        "outcome": ["granted", "refused"] * (ROWS // 2),
    }
)
CSV = CLEAN.to_csv(index=False)
HEADER, _, BODY = CSV.partition("\n")


def with_pay(spell, **options):
    return CLEAN.assign(pay=CLEAN["pay"].map(spell)).to_csv(index=False, **options)


SAME_AS_CLEAN = {
    "semicolons and decimal commas": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "byte order mark": CSV.encode("utf-8-sig"),
    "utf-16": CSV.encode("utf-16"),
    "windows": CSV.replace("\n", "\r\n").encode("cp1252"),
    "title": f"Outcome of loans, 2024\n\n{CSV}",
    "padded title": f"outcome,,,,\n,,,,\n{CSV}",
    "empty rows": f"{HEADER}\n,,,,\n\n  \n{BODY},,,,\n\n",
    "stray spaces": CSV.replace("granted", " granted ").replace("age,", " age ,").replace(",male", ", male"),
    "space after commas": CSV.replace(",", ", ").replace(",  Ré", ", Ré").replace("Denis, ", "Denis "),
    "letter case": CSV.replace("outcome", "Outcome")
    .replace("granted", "GRANTED", 3)
    .replace("Köln", "KÖLN", 2),
    "final stops": CSV.replace("refused", "refused.", 5),
    "thousands": with_pay("${:,.2f}".format).replace("$-", "-$"),
    "thousands points": with_pay(lambda pay: f"{pay:,.2f}".translate(str.maketrans(",.", ".,")), sep=";"),
    "typographic minus": with_pay(lambda pay: str(pay).replace("-", "−")),
    "quotes after spaces": f"{HEADER.replace(',', ', ')}\n" + BODY.replace(",male", ', "male"'),
    "a column named self": CSV.replace("city", "self"),
    "index column": CLEAN.to_csv(),
    "trailing separator": CSV.replace("\n", ",\n"),
    "total row": CSV + "123456,,,,\n",
}


@pytest.fixture
def load(tmp_path):
    def load(content, name="table.csv", seed=0, **settings):
        path = tmp_path / name
        content = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_data(DataSettings(**{"data": path, "label": "outcome"} | settings), seed)

    return load


def assert_same(data, clean):
    assert data.rows.class_names == clean.rows.class_names
    for field in ("labels", "split", "attributes"):
        assert np.array_equal(getattr(data.rows, field), getattr(clean.rows, field))
    first, second = (TableEncoder.fit(one.inputs.frame).transform(one.inputs.frame) for one in (data, clean))
    assert np.array_equal(first, second)


def test_a_clean_table_is_read_as_written(load):
    data = load(CSV, attributes=["sex"])
    pd.testing.assert_frame_equal(data.inputs.frame, CLEAN[["pay", "age", "city"]].astype({"age": float}))
    assert [data.rows.class_names[label] for label in data.rows.labels] == CLEAN["outcome"].tolist()
    assert pd.crosstab(data.rows.labels, data.rows.split).to_numpy().tolist() == [[30, 10, 10]] * 2
    assert "Numbers: 'pay', 'age'." in data.notes


@pytest.mark.parametrize("variant", SAME_AS_CLEAN)
def test_a_table_saved_another_way_gives_the_same_data(variant, load):
    assert_same(load(SAME_AS_CLEAN[variant], attributes=["sex"]), load(CSV, attributes=["sex"]))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("table.parquet", CLEAN.astype({"city": "category"}).to_parquet()),
        ("table.JSONL", CLEAN.to_json(orient="records", lines=True)),
        ("table.json", CLEAN.to_json(orient="records", indent=2)),
        ("table.csv.gz", gzip.compress(CSV.encode())),
    ],
    ids=lambda value: value[:13] if value[:5] == "table" else "",
)
def test_other_formats_give_the_same_data(name, content, load):
    assert_same(load(content, name), load(CSV))


def test_parquets_own_types_are_read(load):
    table = CLEAN.assign(
        pay=[Decimal(str(pay)) for pay in CLEAN["pay"]],
        when=pd.date_range("2020", periods=ROWS, tz="UTC"),
        member=CLEAN["age"] > 40,
        vector=[[1.0, 2.0]] * ROWS,
        raw=[b"\xff"] * ROWS,
        nothing=None,
        sex=pd.array([None, 0, 1, 1] * 25, "Int64"),
    )
    data = load(table.to_parquet(), "table.parquet", attributes=["sex"])
    assert data.schema["columns"] == {
        "pay": "number",
        "age": "number",
        "city": "category",
        "member": "category",
    }
    assert data.inputs.frame["pay"].tolist() == CLEAN["pay"].tolist()
    assert data.rows.attribute_values == {"sex": ["0", "1"]}


@pytest.mark.parametrize(
    "names",
    [["01", "1"], ["NA", "None", "null"], ["-1", "2", "10"], ["A", "a"], ["1.1", "1.10"], ["False", "True"]],
)
def test_labels_stay_as_written(names, load):
    assert load(CLEAN.assign(outcome=np.resize(names, ROWS))).rows.class_names == names


def test_missing_numbers_and_attributes(load):
    table = CLEAN.astype(object)
    table.loc[:4, "pay"], table["sex"] = ["", "NA", "?", " ", "null"], ["", "NA", "0", "1"] * 25
    data = load(table, attributes=["sex", "city"])
    assert data.inputs.frame["pay"].isna().tolist() == [True] * 5 + [False] * 95
    assert data.rows.attributes[:4, 0].tolist() == [UNKNOWN, UNKNOWN, 0, 1]
    assert "NA" in data.rows.attribute_values["city"]


def test_ids_and_free_text_are_no_inputs(load):
    numbers = np.arange(ROWS)
    table = CLEAN.assign(
        row=numbers + 1,
        customerId=numbers**3,
        key=[f"k{number}" for number in numbers],
        remark=[f"a few words about case {number % 30} here" for number in numbers],
        store_id=numbers % 4,
        postcode=["01067", "80331"] * 50,
        rooms=["1", "2", "3+", "2"] * 25,
    )
    data = load(table, exclude=["city", "sex"])
    categories = dict.fromkeys(["store_id", "postcode", "rooms"], "category")
    assert data.schema["columns"] == {"pay": "number", "age": "number"} | categories
    assert "To train on 'remark', add --text remark." in data.notes


def test_duplicates_stay_on_one_side(load):
    table = pd.concat([CLEAN, CLEAN.assign(city=CLEAN["city"].str.upper()), CLEAN[::-1]])
    assert pd.Series(load(table).rows.split).groupby(table.index).nunique().max() == 1


def test_a_table_of_few_combinations_is_split_by_row(load):
    assert np.bincount(load(CLEAN[["city", "sex", "outcome"]]).rows.split).tolist() == [60, 20, 20]


def test_adding_attributes_changes_no_split_id_or_input(load):
    table = pd.concat([CLEAN, CLEAN[:30]])
    before, after = load(table), load(table.assign(site=np.arange(130) % 7), attributes=["site"])
    assert np.array_equal(before.rows.split, after.rows.split)
    assert np.array_equal(before.rows.ids, after.rows.ids)
    assert before.inputs.frame.equals(after.inputs.frame)
    assert not np.array_equal(before.rows.split, load(table, seed=1).rows.split)


def test_validation_rows_are_carved_from_training_rows(load):
    data = load(CLEAN.assign(Split=["Train"] * 80 + ["test"] * 20))
    assert np.bincount(data.rows.split[:80]).tolist() == [64, 16]
    assert (data.rows.split[80:] == TEST).all()
    assert "Split" not in data.inputs.frame


def test_given_splits_are_kept_and_test_rows_do_not_decide_a_columns_kind(load):
    table = CLEAN.assign(
        part=[0] * 30 + [1] * 10 + [2] * 60, tag=["a", "b"] * 20 + [f"t{n}" for n in range(60)]
    )
    data = load(table, split="part")
    assert data.rows.split.tolist() == [TRAIN] * 30 + [VAL] * 10 + [TEST] * 60
    assert data.schema["columns"]["tag"] == "category"


def test_tsv_is_read_with_or_without_quoting(load):
    texts = ['"Stop', 'now" he said', '"Yes" and "no"', "plain"]
    table = pd.DataFrame({"a": texts, "outcome": ["x", "y"] * 2})
    bare = "a\toutcome\n" + "".join(f"{text}\t{label}\n" for text, label in table.to_numpy())
    for content in (bare, table.to_csv(sep="\t", index=False)):
        assert load(content, text=["a"]).inputs.columns == [texts]
    table.loc[3, "a"] = "if x:\n\treturn"
    assert load(table.to_csv(sep="\t"), text=["a"]).inputs.columns == [table["a"].tolist()]


def test_texts_are_kept_whole(load):
    texts = ["NA", "", 'Two\nlines; "quoted", too', "−😂", "x" * 200_000] * 20
    assert load(CLEAN.assign(a=texts), text=["a", "city"]).inputs.columns == [texts, CLEAN["city"].tolist()]


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (CSV, {"label": "outcom"}, "Did you mean 'outcome'"),
        (f"Loans\n{CSV}", {"label": None}, "needs --label.*'pay', 'age'"),
        (CSV, {"exclude": ["cty"]}, "Did you mean 'city'"),
        (CSV, {"attributes": ["outcome"]}, "two roles"),
        (CSV, {"split": "city"}, "Row 1 has the split"),
        (CSV, {"dataset": "adult"}, "one source"),
        (CSV, {"name": "table.xlsx"}, "not a table"),
        (CSV, {"name": "table.parquet"}, "Cannot read"),
        (CSV, {"name": "table.jsonl"}, "Line 1 .* not JSON"),
        (CSV, {"data": "absent.csv"}, "does not exist"),
        ("", {}, "no rows"),
        ("", {"name": "table.jsonl"}, "no rows"),
        (HEADER, {}, "no rows"),
        (CSV.replace("age", "pay", 1), {}, "Two columns are named 'pay'"),
        (CSV + "1,2\n", {}, "Expected 5 columns, got 2"),
        (f'{HEADER}\n1,2,x,male,"granted\n' + "1,2,x,male,refused\n" * 9, {}, "never closed"),
        (CSV + "12 euros,2,x,male,granted\n", {}, "'pay' holds numbers, but row 101 .* '12 euros'"),
        (CSV + "inf,2,x,male,granted\n", {}, "row 101 .* 'inf'"),
        ("a;outcome\n" + "1,234;yes\n987;no\n" * 9, {}, "decimals or thousands"),
        (CLEAN.assign(outcome="granted"), {}, "one class"),
        (CLEAN.assign(outcome=range(ROWS)), {}, "none is left for validation"),
        (CLEAN.assign(split=["train", "val"] * 50), {}, "No training row has the class 'refused'"),
        (CLEAN[["outcome"]].assign(a=[f"text number {n} here" for n in range(ROWS)]), {}, "add --text a"),
        (pd.DataFrame({"a": 0.5, "outcome": range(MAX_CLASSES + 1)}), {}, "over the limit"),
        (CLEAN[:2].assign(a="x" * (MAX_TEXT_CHARACTERS + 1)), {"text": ["a"]}, "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_mistake_is_named(content, settings, message, load):
    with pytest.raises(UserError, match=message):
        load(content, **settings)


def test_new_rows_are_read_as_training_rows_were(load, tmp_path):
    data, path = load(CLEAN.assign(code=["01", "02"] * 50), attributes=["sex"]), tmp_path / "new.csv"
    path.write_text("CODE;extra;City;age;pay\n01;x;Oslo;;1,5\n02;y;;30;2\n")
    ids, inputs = read_new(path, data.schema)
    expected = {"pay": [1.5, 2], "age": [np.nan, 30], "city": ["Oslo", None], "code": ["01", "02"]}
    pd.testing.assert_frame_equal(inputs.frame, pd.DataFrame(expected))
    assert ids.tolist() == ["0", "1"]
    path.write_text("code,city,age\n01,Oslo,3\n")
    with pytest.raises(UserError, match=r"lacks the column\(s\) 'pay'"):
        read_new(path, data.schema)


def test_a_column_of_texts_gives_one_row_each(load, tmp_path):
    schema, path = load(CSV, text=["city"]).schema, tmp_path / "new.csv"
    path.write_text('city\none, two; three\n""\n"four, five"\ncity\n')
    assert read_new(path, schema)[1].columns == [["one, two; three", "", "four, five", "city"]]


def test_labelled_rows_take_the_models_classes(load, tmp_path):
    data, path = load(CSV, attributes=["sex"]), tmp_path / "new.csv"
    CLEAN.assign(outcome="Refused").drop(columns="sex").to_csv(path)
    new = read_labelled(path, data.schema, data.rows.class_names, None, None)
    assert (set(new.rows.labels), set(new.rows.split), new.rows.attribute_values) == ({1}, {TEST}, {})
    assert "lacks the attribute(s) 'sex'" in new.notes[0]
    assert list(read_labelled(path, data.schema, ["refused"], None, ["city"]).rows.attribute_values) == [
        "city"
    ]
    with pytest.raises(UserError, match="Unknown class 'Refused'"):
        read_labelled(path, data.schema, ["yes", "no"], None, None)
