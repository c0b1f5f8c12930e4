import math
from datetime import timedelta

import pytest

import streamcp


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"method": "magic"}, "choose from auto, split"),
        ({"levels": (0,)}, "between 0 and 100"),
        ({"levels": 100}, "between 0 and 100"),
        ({"levels": ()}, "from 1 to 50 levels"),
        ({"levels": "90"}, "must be a number"),
        ({"window": 0}, "whole number"),
        ({"window": 10**9}, "whole number"),
        ({"step": -0.1}, "step must be"),
        ({"step": math.nan}, "step must be"),
        ({"limits": (5, 1)}, "below the upper limit"),
        ({"limits": 0}, "a pair"),
        ({"delay": "soon"}, "not a duration"),
        ({"delay": -1}, "zero or more"),
        ({"timezone": "Mars/Olympus"}, "unknown time zone"),
        ({"time_unit": "days"}, "one of s, ms"),
        ({"windw": 5}, "'windw' is not a setting"),
        ({"method": "aci", "signed": "yes"}, "of type bool"),
    ],
)
def test_bad_settings_name_their_cause(given, cause):
    with pytest.raises(streamcp.SettingsError, match=cause):
        streamcp.Engine(**given)


def test_spellings_of_one_setting_are_equal():
    of = streamcp.Settings.of
    assert of(levels=(0.95, 80, 95.0)) == of(levels=[80, 95])
    assert of(delay="1d 12 hours") == of(delay=timedelta(hours=36)) == of(delay="2160min")
    assert of(delay=90, time_unit="s") == of(delay="1.5m", time_unit="s")
    assert of(delay="0h") == of(delay=0, limits=(-math.inf, math.inf))
