import pytest

from streamcp import Engine, SettingsError


def test_a_score_is_ranked_in_its_own_window_and_not_learned():
    engine = Engine("split")
    assert engine.p_value(2) == 1
    engine.seed([1, 2, 2, 3])
    engine.seed([0, 0, 0], group="calm")
    before = engine.snapshot()
    assert [engine.p_value(score) for score in (0, 2, 3, 4)] == [1, 4 / 5, 2 / 5, 1 / 5]
    assert engine.p_value(2, group="calm") == 1 / 4
    assert engine.p_value(2, group="other") == engine.p_value(2, series="other") == 1
    assert engine.snapshot() == before


@pytest.mark.parametrize("settings", [{"method": "auto"}, {"method": "split", "signed": True}])
def test_a_method_without_absolute_errors_refuses(settings):
    with pytest.raises(SettingsError, match="absolute errors"):
        Engine(**settings).p_value(1)
