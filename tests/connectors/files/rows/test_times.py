from datetime import UTC, datetime, timedelta

import pytest

from streamcp.errors import SettingsError, TableError

# Up to the 13th, so that every spelling shows which number is the day.
HOURS = [datetime(2024, 3, 11) + timedelta(hours=hours) for hours in range(72)]


def table(times, header="time", forecast="forecast"):
    return f"{header};{forecast};actual\n" + "".join(f"{time};1;2\n" for time in times)


@pytest.mark.parametrize(
    "layout",
    [
        "%Y-%m-%dT%H:%M:%S",
        "%Y-%m-%d %H:%M:%S.000",
        "%Y-%m-%dT%H",
        "%Y/%m/%d %H:%M",
        "%d.%m.%Y %H:%M",
        "%d.%m.%y %H:%M",
        "%d/%m/%Y %H:%M:%S",
        "%d-%m-%Y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%m/%d/%y %H:%M",
        "%d %b %Y %H:%M",
        "%d-%b-%y %H:%M",
        "%d%b%Y:%H:%M:%S",
        "%b %d, %Y %I:%M %p",
        "%A, %d %B %Y %H:%M",
        "%Y%m%d%H",
        "%Y%m%d%H%M",
        "%Y%m%dT%H%M%S",
    ],
)
def test_spellings(read, layout):
    assert read(table(time.strftime(layout) for time in HOURS)).frame["time"].to_list() == HOURS


@pytest.mark.parametrize("end", [" - %d.%m.%Y %H:%M", "-%d.%m.%Y %H:%M", " – %H:%M", "-%H:%M", " to %H:%M"])
def test_a_range_is_its_start_and_is_known_at_its_end(read, end):
    times = [time.strftime("%d.%m.%Y %H:%M") + (time + timedelta(hours=1)).strftime(end) for time in HOURS]
    loaded = read(table(times), issued_at="10:00 day before")
    assert loaded.frame["time"].to_list() == HOURS
    assert loaded.delay == timedelta(hours=1)


@pytest.mark.parametrize(
    ("header", "spell"),
    [
        ("Date;Time", lambda time: f"{time:%d/%m/%Y;%H:%M}"),
        ("Datum;Anfang;Ende", lambda time: f"{time:%d.%m.%Y;%H:%M};{time + timedelta(hours=1):%H:%M}"),
        ("date;hour", lambda time: f"{time:%Y-%m-%d};{time.hour}"),
        ("date;hour", lambda time: f"{time:%Y%m%d};{time.hour + 1}"),
        ("date;hour", lambda time: f"{(time - datetime(1899, 12, 30)).days};{time.hour + 1}"),
        ("date;hour", lambda time: f"{(time - datetime(1899, 12, 30)).days};{time.hour}"),
        ("date;Hour Ending", lambda time: f"{time:%Y-%m-%d};{time.hour + 1}"),
        (
            "Datum von;Datum bis",
            lambda time: f"{time:%d.%m.%Y %H:%M};{time + timedelta(hours=1):%d.%m.%Y %H:%M}",
        ),
        ("", lambda time: f"{time}"),
        ("time", lambda time: f"{(time - datetime(1899, 12, 30)) / timedelta(days=1):.6f}"),
    ],
)
def test_layouts(read, header, spell):
    assert read(table(map(spell, HOURS), header)).frame["time"].to_list() == HOURS


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("start_time;end_time", ["2024-03-01 00:00;2024-03-01 01:00"]),
        ("Datum;Anfang;Ende", ["01.03.2024;00:00;01:00"]),
        ("date;hour", ["2024-03-01;1", "2024-03-01;24"]),
    ],
)
def test_an_end_in_another_column_delays_the_actual(read, header, rows):
    assert read(table(rows, header), issued_at="10:00 day before").delay == timedelta(hours=1)


def test_two_readings_are_refused_until_the_user_chooses(read):
    content = table(["01/02/2024", "02/02/2024"])
    with pytest.raises(TableError, match=r"2024-02-01 \(--day-first\) or 2024-01-02 \(--month-first\)"):
        read(content)
    assert read(content, day_first=True).frame["time"][0] == datetime(2024, 2, 1)
    assert read(content, day_first=False).frame["time"][0] == datetime(2024, 1, 2)


def test_dots_mean_day_first(read):
    assert read(table(["01.02.2024", "02.02.2024"])).frame["time"][0] == datetime(2024, 2, 1)


def test_the_issue_times_can_settle_the_order(read):
    assert read(table(["31/01/2024;01/02/2024"], "issued;time")).frame["time"][0] == datetime(2024, 2, 1)


def test_mixed_orders_are_refused(read):
    with pytest.raises(TableError, match="some dates are day first"):
        read(table(["13/01/2024", "01/14/2024"]))
    with pytest.raises(TableError, match="swapped day and month"):
        read(table(["2024-11-01", "2024-12-01", "13/01/2024", "14/01/2024"]))


@pytest.mark.parametrize(
    ("header", "text"),
    [
        ("time", "2024-03-01T12:00:00Z"),
        ("time", "2024-03-01T17:30:00+05:30"),
        ("time", "2024-03-01 07:00-05:00"),
        ("time", "2024-03-01 13:00:00 +0100"),
        ("time", "01.03.2024 13:00 (CET)"),
        ("Time (UTC)", "2024-03-01 12:00"),
        ("time_utc", "2024-03-01 12:00"),
        ("Time (UTC+1)", "2024-03-01 13:00"),
    ],
)
def test_a_stated_offset_is_not_moved_by_the_time_zone(read, header, text):
    loaded = read(table([text], header), timezone="Asia/Tokyo")
    assert loaded.frame["time"].to_list() == [datetime(2024, 3, 1, 12, tzinfo=UTC)]


def test_zone_names_in_the_repeated_hour(read):
    times = [
        "27/10/2024 01:00:00 - 27/10/2024 02:00:00 (CEST)",
        "27/10/2024 02:00:00 (CEST) - 27/10/2024 02:00:00 (CET)",
        "27/10/2024 02:00:00 (CET) - 27/10/2024 03:00:00",
        "27/10/2024 03:00:00 - 27/10/2024 04:00:00",
    ]
    hours = read(table(times, "MTU (CET/CEST)")).frame["time"].dt.hour()
    assert hours.to_list() == [23, 0, 1, 2]


def test_the_skipped_hour_is_dropped_only_if_empty(read):
    content = "Time (CET);forecast;actual\n26.03.2023 01:00;1;2\n26.03.2023 02:00;;\n26.03.2023 02:30;1;2\n"
    loaded = read(content)
    assert loaded.timezone == "Europe/Brussels"
    assert loaded.frame.height == 1
    assert [row.where for row in loaded.bad_rows] == ["data.csv line 4"]


@pytest.mark.parametrize("odd", ["2024-02-30 00:00", "2024-03-01 25:00", "2024-03-01 10:00 IST", "later"])
def test_an_impossible_time_costs_its_row(read, odd):
    loaded = read(table([*HOURS, odd]))
    assert loaded.frame["time"].to_list() == HOURS
    assert [row.cause for row in loaded.bad_rows] == [f"'{odd}' in 'time' is not a readable time"]


def test_midnight_as_24_00(read):
    assert read(table(["2024-03-01 24:00"])).frame["time"][0] == datetime(2024, 3, 2)


def test_numbers_stay_ticks(read):
    assert read(table([45000, 1709251200000000001])).frame["time"].to_list() == [45000, 1709251200000000001]


@pytest.mark.parametrize(
    ("rule", "issued"),
    [
        ("10:00 day before", datetime(2024, 3, 10, 10)),
        ("18:30 2 days before", datetime(2024, 3, 9, 18, 30)),
        ("6:00 same day", datetime(2024, 3, 11, 6)),
        ("12:00 D-1", datetime(2024, 3, 10, 12)),
        ("3h before", datetime(2024, 3, 11, 20)),
    ],
)
def test_issue_rules(read, rule, issued):
    assert read(table(HOURS), issued_at=rule).frame["issued"][23] == issued


def test_an_issue_rule_follows_the_local_clock(read):
    # 23:00 UTC is already the next day in Madrid, where summer time starts on 31 March.
    content = table(["2024-03-30T23:00Z", "2024-03-31T23:00Z"])
    issued = read(content, timezone="Europe/Madrid", issued_at="10:00 day before").frame["issued"]
    assert issued.to_list() == [datetime(2024, 3, 30, 9, tzinfo=UTC), datetime(2024, 3, 31, 8, tzinfo=UTC)]


def test_an_issue_time_in_a_clock_change_errs_early(read):
    content = table(["2024-04-01 12:00", "2024-10-28 12:00"])
    issued = read(content, timezone="Europe/Madrid", issued_at="02:30 day before").frame["issued"]
    assert issued.dt.convert_time_zone("UTC").dt.to_string("%d %H:%M").to_list() == ["31 00:30", "27 00:30"]


def test_day_ahead_forecasts_do_not_see_their_own_day_by_default(read):
    content = table(HOURS, forecast="Day-ahead forecast")
    assert read(content).frame["issued"][0] == datetime(2024, 3, 10, 10)
    assert "issued" not in read(content, issued_at="none").frame.columns
    assert "issued" not in read(table(HOURS)).frame.columns


@pytest.mark.parametrize(
    ("content", "rule", "message"),
    [
        (table(HOURS), "whenever", "not understood"),
        (table([1, 2]), "1h before", "needs dates"),
        (table(["2024-01-01;2024-01-02"], "issued;time"), "1h before", "--issued none"),
    ],
    ids=["words", "ticks", "issued"],
)
def test_rules_that_cannot_apply(read, content, rule, message):
    with pytest.raises(SettingsError, match=message):
        read(content, issued_at=rule)


def test_timestamps_are_preferred_to_the_date_beside_them(read):
    header = "Data Date,Local Time at End of Hour,UTC Time at End of Hour,forecast,actual\n"
    rows = [f"03/13/2024,03/13/2024 {hour}:00 AM,03/13/2024 {hour + 5}:00 AM,1,2\n" for hour in (1, 2, 3)]
    assert read(header + "".join(rows)).frame["time"].dt.hour().to_list() == [6, 7, 8]


@pytest.mark.parametrize("layout", ["2024-{}T{:02}:00:00-0{}:00", "2024/{} {:02}:00 -0{}00"])
def test_an_issue_rule_keeps_the_days_of_times_with_offsets(read, layout):
    times = [("03-10", 0, 8), ("03-10", 17, 7), ("03-11", 23, 7)]  # The clocks change between the first two.
    issued = read(table(layout.format(*time) for time in times), issued_at="10:00 day before").frame["issued"]
    assert issued.dt.to_string("%d %H").to_list() == ["09 18", "09 18", "10 17"]


@pytest.mark.parametrize("header", ["Interval;GMTIntervalEnd", "Local time;Interval end (UTC)"])
def test_local_time_and_utc_are_not_a_range(read, header):
    rows = [f"{time};{time + timedelta(hours=5)}" for time in HOURS]
    loaded = read(table(rows, header), issued_at="10:00 day before")
    assert (loaded.frame["time"][0], loaded.delay) == (datetime(2024, 3, 11, 5, tzinfo=UTC), None)


@pytest.mark.parametrize(
    ("header", "rule"),
    [
        ("Week-ahead forecast", "7 days before"),
        ("7DA forecast", "7 days before"),
        ("Forecast D+2", "2 days before"),
        ("TwoDayAheadForecast", "2 days before"),
        ("Prévision J-2", "2 days before"),
        ("forecast_3h_ahead", "3h before"),
        ("DA forecast", "10:00 day before"),
        ("Look-ahead forecast", None),
    ],
)
def test_a_header_states_the_lead(read, header, rule):
    assert read(table(HOURS, forecast=header)).issued_at == rule


@pytest.mark.parametrize(("summer", "winter", "first"), [("PDT", "PST", 7), ("CDT", "CST", 5)])
def test_a_twelve_hour_clock_with_zone_names(read, summer, winter, first):
    times = [f"12 a.m. {summer}", f"1 a.m. {summer}", f"1 a.m. {winter}", f"12 p.m. {winter}"]
    hours = read(table(f"11/5/2023 {time}" for time in times), day_first=False).frame["time"].dt.hour()
    assert (hours - first).to_list() == [0, 1, 2, 13]


def test_a_zone_name_with_several_meanings_asks_for_the_zone(read):
    content = table(["2024-03-01 10:00 IST"])
    with pytest.raises(TableError, match=r"'IST'.*--timezone"):
        read(content)
    assert read(content, timezone="Asia/Kolkata").frame["time"][0] == datetime(2024, 3, 1, 4, 30, tzinfo=UTC)


def test_times_in_utc_can_have_local_days(read):
    loaded = read(
        table(["2024-03-01 23:00"]), utc=True, timezone="Europe/Paris", issued_at="10:00 day before"
    )
    assert loaded.frame.row(0)[:2] == (
        datetime(2024, 3, 1, 23, tzinfo=UTC),
        datetime(2024, 3, 1, 9, tzinfo=UTC),
    )


@pytest.mark.parametrize(
    ("days", "first"),
    [
        (["2025-06-08 21:00:00+00:00", "2025-06-08 22:00:00+00:00"], datetime(2025, 6, 8, 21, tzinfo=UTC)),
        (["2025-06-09T00:00:00+03:00", "2025-06-09T01:00:00+03:00"], datetime(2025, 6, 8, 21, tzinfo=UTC)),
        (["2025-06-09T00:00:00+03:00"] * 2, datetime(2025, 6, 9)),
        (["20250609"] * 2, datetime(2025, 6, 9)),
    ],
)
def test_a_clock_is_joined_only_to_a_date_that_lacks_one(read, days, first):
    loaded = read(f"date,time,forecast,actual\n{days[0]},00:00,1,2\n{days[1]},01:00,1,2\n")
    assert loaded.frame["time"].to_list() == [first, first + timedelta(hours=1)]
