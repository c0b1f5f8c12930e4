import pytest

import streamcp
from streamcp_connectors.files import Choices, load
from streamcp_connectors.files.backtesting import backtest_loaded
from tests.histories import fleet

ROWS = fleet(1, 30)


@pytest.fixture(params=["frame", "file"])
def hints(request, tmp_path):
    def run(columns, methods="split", **names):
        rows = ROWS.with_columns(**dict.fromkeys(columns, 500.0))
        if request.param == "frame":
            result = streamcp.backtest(rows, methods, names=names)
        else:
            rows.write_csv(tmp_path / "a.csv")
            result = backtest_loaded(load([tmp_path / "a.csv"], Choices(**names)), methods.split(","))
        return [note for note in result.notes if "no effect" in note or "ceiling" in note]

    return run


@pytest.mark.parametrize("name", ["capacity", "available_mw", "Installed Capacity [MW]"])
def test_a_column_like_a_capacity_is_pointed_out_until_it_is_used(hints, name):
    (note,) = hints([name])
    assert f"names={{'capacity': {name!r}}}" in note
    assert hints([name], capacity=name) == []


def test_other_columns_are_not(hints):
    assert hints(["capacity_factor", "generated_mw", "yhat_lower"]) == []


@pytest.mark.parametrize(
    ("columns", "names", "said"),
    [
        (["scale"], {}, "'scale' had no effect under split; normalized uses it. If it is a ceiling,"),
        (["ratio"], {"weight": "ratio"}, "'weight' had no effect under split; weighted uses it."),
        (["floor"], {"lower": "floor"}, "'lower' had no effect under split; cqr uses it."),
        (["x_a", "x_b"], {}, "'x_a' and 1 more like it had no effect under split; auto uses it."),
        (["rival_a"], {}, "'rival_a' had no effect under split; auto uses it."),
    ],
)
def test_an_input_that_the_method_ignores_is_named(hints, columns, names, said):
    (note,) = hints(columns, **names)
    assert note.startswith(said)


def test_one_method_that_reads_it_is_enough():
    notes = streamcp.backtest(ROWS.with_columns(scale=2.0), ["split", "normalized"]).notes
    assert not any("no effect" in note for note in notes)
