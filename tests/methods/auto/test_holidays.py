import numpy as np
import pytest

from tests.methods.simulated import day_ahead, hours, noise, run, table

COUNT = 24 * 200
DAYS, HOUR = np.divmod(np.arange(COUNT), 24)
HOLIDAYS = np.array([35, 58, 81, 105, 128, 151, 175, 192])  # Workdays, counted from a Monday.
IS_HOLIDAY, IS_DAYTIME = np.isin(DAYS, HOLIDAYS), (HOUR >= 8) & (HOUR < 18)


@pytest.mark.parametrize("is_known", [False, True], ids=["a forecast without holidays", "one with them"])
def test_holidays_are_covered_and_leave_other_days_alone(is_known):
    usual = 100 + 40 * IS_DAYTIME * (DAYS % 7 < 5)
    truth = np.where(IS_HOLIDAY, 100, usual)
    forecast = (truth if is_known else usual) * 1.0
    rows = day_ahead(table(truth - forecast + 2 * noise(COUNT), forecast))
    dates = hours(COUNT)[24 * HOLIDAYS].astype("M8[D]").tolist()
    blind, told = run(rows), run(rows, holidays=dates)
    later = HOLIDAYS[0] < DAYS
    daytimes, others = later & IS_HOLIDAY & IS_DAYTIME, later & ~IS_HOLIDAY
    assert told.coverage(daytimes) >= 0.85
    assert told.winkler(daytimes) < (1.3 if is_known else 0.7) * blind.winkler(daytimes)
    assert told.winkler(others) < 1.01 * blind.winkler(others)
