from datetime import UTC, datetime, timedelta

import pytest

CHICAGO = "America/Chicago"
SPRING, AUTUMN = datetime(2024, 3, 10, 6, tzinfo=UTC), datetime(2024, 11, 3, 5, tzinfo=UTC)  # midnights


def table(day, labels, header="HourEnding"):
    return f"Date,{header},forecast,actual\n" + "".join(
        f"{day},{label},{n},0\n" for n, label in enumerate(labels)
    )


def starts(loaded):
    assert not loaded.bad_rows
    return loaded.frame["time"].dt.convert_time_zone("UTC").to_list()


def hours(midnight, count):
    return [midnight + timedelta(hours=hour) for hour in range(count)]


@pytest.mark.parametrize("spell", [str, "{:02}:00".format, "HE{:02}".format])
@pytest.mark.parametrize(
    "labels", [[1, 2, *range(4, 25)], [1, *range(3, 25)], range(1, 24), [1, 2, 3, 4], [1, 2, 4]]
)
def test_every_numbering_of_the_short_day(read, labels, spell):
    loaded = read(table("2024-03-10", map(spell, labels)), timezone=CHICAGO)
    assert starts(loaded) == hours(SPRING, len(labels))


@pytest.mark.parametrize(
    "labels",
    [
        [1, 2, *range(2, 25)],
        [1, "02", "02X", *range(3, 25)],
        range(1, 26),
        [1, 2, 25, *range(3, 25)],
        [f"{hour:02}:00" for hour in (1, 2, *range(2, 25))],
    ],
)
def test_every_numbering_of_the_long_day(read, labels):
    assert starts(read(table("2024-11-03", labels), timezone=CHICAGO)) == hours(AUTUMN, 25)


def test_a_long_day_listed_newest_first(read):
    loaded = read(table("2024-11-03", [*range(24, 1, -1), 2, 1]), timezone=CHICAGO)
    assert starts(loaded) == hours(AUTUMN, 25)[::-1]


def test_a_long_day_without_its_extra_hour_follows_the_clock(read):
    expected = hours(AUTUMN, 25)
    del expected[2]
    assert starts(read(table("2024-11-03", range(1, 25)), timezone=CHICAGO)) == expected


@pytest.mark.parametrize("empty", [2, 3, 24])
def test_an_empty_row_pads_the_short_day(read, empty):
    rows = "".join(f"2024-03-10,{hour},{',' if hour == empty else '1,2'}\n" for hour in range(1, 25))
    assert starts(read("Date,Hour,forecast,actual\n" + rows, timezone=CHICAGO)) == hours(SPRING, 23)


def test_each_series_has_its_own_repeated_hour(read):
    rows = "".join(f"{zone},2024-11-03,{hour},1,2\n" for hour in (1, 2, 2, 3) for zone in "ab")
    loaded = read("zone,Date,Hour Ending,forecast,actual\n" + rows, timezone=CHICAGO)
    assert starts(loaded)[::2] == starts(loaded)[1::2] == hours(AUTUMN, 4)


def test_quarter_hours_named_by_their_end(read):
    loaded = read(table("2024-05-01", ["00:15", "00:30", "24:00"], "Interval End"))
    assert loaded.frame["time"].dt.to_string("%d %H:%M").to_list() == ["01 00:00", "01 00:15", "01 23:45"]


def test_a_date_that_is_written_once_a_day_is_filled_down(read):
    rows = "".join(
        f"{day if n == 1 else ''};{n};1;2\n" for day in ("2024-05-01", "2024-05-02") for n in range(1, 97)
    )
    times = read("Datum;Position;forecast;actual\n" + rows).frame["time"].to_list()
    assert times == [datetime(2024, 5, 1) + timedelta(minutes=15 * n) for n in range(192)]


def test_so_is_a_series_name_but_not_a_single_missing_date(read):
    loaded = read("series,time,forecast,actual\na,1,1,2\n,2,1,2\n,3,1,2\nb,1,1,2\n,2,1,2\n,,1,2\n")
    assert loaded.frame["series"].to_list() == list("aaabb")
    assert [row.position for row in loaded.bad_rows] == [7]


@pytest.mark.parametrize(
    ("day", "midnight", "labels"),
    [
        ("2024-03-10", SPRING, ["01:00", "02:00", "04:00"]),
        ("2024-03-10", SPRING, ["01:00", "03:00", "04:00"]),
        ("2024-11-03", AUTUMN, ["01:00", "02:00", "02:00 DST", "03:00"]),
        ("2024-11-03", AUTUMN, ["01", "02", "02*", "03"]),
        ("2024-11-03", AUTUMN, ["01:00", "01:00", "02:00", "03:00"]),
    ],
)
def test_stamps_of_each_hours_end(read, day, midnight, labels):
    content = "Date (HE),forecast,actual\n" + "".join(
        f"{day} {label},{n},0\n" for n, label in enumerate(labels)
    )
    assert starts(read(content, timezone=CHICAGO)) == hours(midnight, len(labels) + 1)[1:]


@pytest.mark.parametrize(("header", "count", "minutes"), [("Hour", 24, 60), ("Period", 48, 30)])
def test_an_ordinary_day_in_a_zone(read, header, count, minutes):
    loaded = read(table("2025-06-10", range(1, count + 1), header), timezone=CHICAGO)
    midnight = datetime(2025, 6, 10, 5, tzinfo=UTC)
    assert starts(loaded) == [midnight + timedelta(minutes=minutes * n) for n in range(count)]
