import json

import pytest

from streamcp.errors import TableError
from streamcp_connectors.files.formats import jsonlines


def lines(*events):
    return "".join((event if isinstance(event, str) else json.dumps(event)) + "\n" for event in events)


def pair(time, **more):
    return {"time": time, "forecast": 1.5, "actual": 2, **more}


def test_pairs_are_a_table_with_nested_context(read):
    loaded = read(lines(pair(1, x={"temp": 3}), pair(2, x=None)))
    assert loaded.frame.to_dicts() == [pair(1, x_temp=3), pair(2, x_temp=None)]


def test_one_array_is_a_table_too(read):
    loaded = read(json.dumps([pair(1), 5, pair(2)], indent=2), "a.json")
    assert loaded.frame.to_dicts() == [pair(1), pair(2)]
    assert [row.where for row in loaded.bad_rows] == ["a.json item 2"]


@pytest.mark.parametrize("batch", [1, 2, 100])
def test_poison_costs_only_its_own_lines(read, monkeypatch, batch):
    monkeypatch.setattr(jsonlines, "BATCH_ROWS", batch)
    events = ["[1, 2]", pair(1), "", pair(2, forecast="soon"), '{"time": 3, "fore', pair(4, forecast=True)]
    loaded = read(lines(*events, pair(5, forecast=0.1 + 0.2), pair(6), pair(7, actual=[1])), "a.jsonl")
    assert loaded.frame.to_dicts() == [pair(1), pair(5, forecast=0.1 + 0.2), pair(6)]
    assert [row.where for row in loaded.bad_rows] == [f"a.jsonl line {line}" for line in (1, 4, 5, 6, 9)]


def test_separate_outcomes_make_a_log_in_its_own_order(read):
    events = [{"time": 2, "actual": 5}, {"time": 2, "forecast": 1}, pair(1), {"time": 2, "actual": 6}]
    loaded = read(lines("", *events), "a.jsonl")
    assert loaded.data == events
    assert loaded.where(3) == "a.jsonl line 5"
    with pytest.raises(TableError, match="separate lines"):
        _ = loaded.frame


def test_a_log_can_use_other_names(read):
    loaded = read(lines({"ds": 1, "yhat": 2}, {"ds": 1, "y": 3}))
    assert loaded.data == [{"time": 1, "forecast": 2}, {"time": 1, "actual": 3}]


def test_probabilities_become_columns(read):
    loaded = read(lines({"probabilities": {"cat": 0.7, "dog": 0.3}, "actual": "cat"}))
    assert loaded.frame.to_dicts() == [{"actual": "cat", "p_cat": 0.7, "p_dog": 0.3}]


def test_a_line_cut_inside_a_character_costs_only_itself(read):
    loaded = read(lines(pair(1)).encode() + '{"series": "ü'.encode()[:-1])
    assert loaded.frame.height == 1
    assert [row.position for row in loaded.bad_rows] == [2]


def test_names_are_exact_as_in_the_live_engine_and_near_twins_are_pointed_out(read):
    loaded = read(lines(pair(1, series="north"), pair(1, series="North ")))
    assert loaded.frame["series"].to_list() == ["north", "North "]
    assert loaded.notes == ["'North ' and 'north' look alike but are different series."]


def test_near_twins_are_pointed_out_in_a_log_too(read):
    loaded = read(lines({"series": "a b", "forecast": 1}, {"series": "a\xa0b", "actual": 1}))
    assert loaded.notes == ["'a b' and 'a\\xa0b' look alike but are different series."]


def test_an_object_for_each_column_is_told_how_to_save_rows(read):
    with pytest.raises(TableError, match='orient="records"'):
        read('{"forecast":{"0":1,"1":2},"actual":{"0":1,"1":2}}', "a.json")


def test_sparse_keys_count_towards_the_limit_on_cells(read, monkeypatch):
    monkeypatch.setattr(jsonlines, "MAX_JSON_CELLS", 9)
    assert read(lines(pair(1), pair(2), pair(3))).frame.height == 3
    with pytest.raises(TableError, match="limit of 9 cells"):
        read(lines(pair(1), pair(2), pair(3, note="x")))


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda rows: {"total": 2, "records": rows},
        lambda rows: {"links": [], "items": rows},
        lambda rows: {"result": {"fields": [{"id": name} for name in rows[0]], "records": rows}},
        lambda rows: {"nhits": 2, "records": [{"fields": row} for row in rows]},
        lambda rows: {"columns": [*rows[0]], "data": [[*row.values()] for row in rows]},
        lambda rows: {"fields": [{"name": key} for key in rows[0]], "data": [[*r.values()] for r in rows]},
        lambda rows: {"hourly": {key: [row[key] for row in rows] for key in rows[0]}},
    ],
)
def test_rows_that_a_web_service_wraps_in_an_object(read, wrap, indent):
    loaded = read(json.dumps(wrap([pair(1), pair(2)]), indent=indent))
    assert loaded.frame.to_dicts() == [pair(1), pair(2)]
    assert loaded.where(1) == "data.csv item 2"


def test_a_wrapped_gap_is_missing_and_a_slip_is_placed(read):
    text = json.dumps({"rows": [pair(1, actual=float("nan")), pair(2)]}, indent=1)
    assert read(text).frame["actual"].to_list() == [None, 2]
    with pytest.raises(TableError, match="line 5 is not valid JSON"):
        read(text.replace("1.5", "1,5"))
