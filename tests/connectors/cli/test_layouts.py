"""One table, written in each layout that is read, gives the same rows to a backtest and to a morning."""

import io
import json
import shutil
from datetime import UTC, date, datetime, time, timedelta
from itertools import count, groupby
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

HOUR = timedelta(hours=1)
# A zone, and days on which its clocks go forward and back.
CHANGES = {"America/Chicago": [(3, 10), (11, 3)], "Europe/London": [(3, 31), (10, 27)]}
CHANGES |= {"Australia/Adelaide": [(10, 6), (4, 7)]}


def csv(header, rows):
    return "".join(",".join(map(str, row)) + "\n" for row in [[header], *rows]).encode()


def by_row(header, spell):
    return lambda rows: [csv(f"{header},Forecast,Actual", ([spell(t), f, a] for t, f, a in rows))]


def since_midnight(moment, step):
    return (moment.astimezone(UTC) - moment.replace(hour=0, minute=0, fold=0).astimezone(UTC)) // step


def hour_columns(rows):
    days = [list(day) for _, day in groupby(rows, lambda row: row[0].date())]
    lines = [
        [day[0][0].date(), kind, *(row[place] for row in day), *[""] * (25 - len(day))]
        for day in days
        for place, kind in ((1, "Forecast"), (2, "Actual"))
    ]
    return [csv("Date,Type," + ",".join(f"HE{hour}" for hour in range(1, 26)), lines)]


def kinds(rows):
    lines = ([f"{t:%F %R}", *cells] for t, f, a in rows for cells in (("Forecast", f), ("Actual", a)))
    return [csv("time,kind,value", lines)]


def two_files(rows):
    return [
        csv("time,forecast", ([t.isoformat(), f] for t, f, _ in rows)),
        csv("time,actual", ([t.astimezone(UTC).isoformat(), a] for t, _, a in rows)),
    ]


def typed(write):
    def spell(rows):
        cells = [(t.replace(tzinfo=None), f, a) for t, f, a in rows]
        write(pl.DataFrame(cells, ["time", "forecast", "actual"], orient="row"), data := io.BytesIO())
        return [data.getvalue()]

    return spell


def wrapped(rows):
    items = [{"time": f"{t:%FT%T}", "forecast": f, "actual": a} for t, f, a in rows]
    return [json.dumps({"items": items}).encode()]


LAYOUTS = {
    "clock": by_row("time", "{:%F %R}".format),
    "offsets": by_row("time", datetime.isoformat),
    "date and clock": by_row("Date,Time", "{:%d.%m.%Y,%R}".format),
    "ranges": by_row("MTU", lambda t: f"{t:%d.%m.%Y %R} - {t + HOUR:%d.%m.%Y %R}"),
    "calendar": by_row("year,month,day,hour", lambda t: f"{t.year},{t.month},{t.day},{t.hour}"),
    "hours by the clock": by_row("Date,Hour Ending", lambda t: f"{t:%F},{t.hour + 1}"),
    "hours by their end": by_row("Date,Hour Ending", lambda t: f"{t:%F},{t.hour + 1:02}:00"),
    "hours counted": by_row("Date,Hour", lambda t: f"{t:%F},{since_midnight(t, HOUR) + 1}"),
    "periods": by_row("Date,Period", lambda t: f"{t:%F},{since_midnight(t, HOUR / 2) + 1}"),
    "hour columns": hour_columns,
    "kinds": kinds,
    "two files": two_files,
    "workbook": typed(pl.DataFrame.write_excel),
    "parquet": typed(pl.DataFrame.write_parquet),
    "wrapped": wrapped,
}


def made_up(draw, zone, last_day, step):
    """Four days of local times with their forecasts and actuals."""
    start = datetime.combine(last_day - timedelta(days=3), time(), zone).astimezone(UTC)
    for number in count():
        moment = (start + number * step).astimezone(zone)
        if moment.date() > last_day:
            return
        forecast = int(draw.integers(500, 900))
        yield moment, forecast, forecast + int(draw.integers(-20, 20))


@pytest.mark.parametrize(("seed", "layout"), list(enumerate(LAYOUTS)))
def test_every_layout_on_ordinary_days_and_over_a_clock_change(command, seed, layout):
    draw = np.random.default_rng(seed)
    name = str(draw.choice(list(CHANGES)))
    changes = [date(2024, *day) for day in CHANGES[name]]
    ordinary = date(2024, 6, 10) + timedelta(days=int(draw.integers(60)))
    in_history = changes[draw.integers(2)] + timedelta(days=1)
    for zone, last_day in [(None, ordinary), *((name, day) for day in (in_history, *changes))]:
        step = HOUR / 2 if layout == "periods" else HOUR
        rows = list(made_up(draw, ZoneInfo(zone or "UTC"), last_day, step))
        first = ["backtest", "--method", "split", *(["--timezone", zone] if zone else [])]
        shutil.rmtree("run", ignore_errors=True)
        Path("run").mkdir()
        for words, is_last in ((first, False), (["update"], True)):
            own = [row for row in rows if (row[0].date() == last_day) == is_last]
            contents = LAYOUTS[layout](own)
            paths = [f"run/forecast_{words[0]}_{number}" for number in range(len(contents))]
            for path, content in zip(paths, contents, strict=True):
                Path(path).write_bytes(content)
            status, _, said = command(*words, *paths, "--state", "run/s", "--out", "run/out.csv")
            assert status == 0, said
            out = pl.read_csv("run/out.csv", try_parse_dates=True)
            # It raises for a time that has no offset and occurs twice.
            times = out["time"] if out["time"].dtype.time_zone else out["time"].dt.replace_time_zone(zone)
            found = list(zip(times.dt.epoch("s"), out["forecast"], out["actual"], strict=True))
            assert found == [(t.timestamp(), f, a) for t, f, a in own], (zone, last_day, words)


def test_the_output_tells_a_repeated_hour_apart_and_reads_back(command):
    rows = "".join(f"2025-10-26 0{hour}:00,{n},1\n" for n, hour in enumerate("0112"))
    flags = ["--method", "split", "--timezone", "Europe/Dublin", "--out", "-"]
    _, out, _ = command("backtest", "a.csv", *flags, a_csv="time,forecast,actual\n" + rows)
    times = [line[11:25] for line in out.splitlines()[2:4]]
    assert times == ["01:00:00+01:00", "01:00:00+00:00"]
    assert command("backtest", "b.csv", "--method", "split", b_csv=out)[0] == 0


def test_a_mark_is_pointed_out_until_it_is_declared_and_then_counts_as_empty(command):
    def table(mark):
        cells = ([n, 60, 60 + n * 7 % 23 / 10 if n % 11 else mark] for n in range(99))
        return csv("time,forecast,actual", cells).decode()

    def bounds(*words, **files):
        _, out, said = command("backtest", "a.csv", "--method", "split", "--out", "-", *words, **files)
        return pl.read_csv(out.encode(), infer_schema=False)["upper_90"].to_list(), "--missing -999" in said

    clean, _ = bounds(a_csv=table(""))
    marked, is_noted = bounds(a_csv=table(-999))
    assert is_noted
    assert marked != clean
    assert bounds("--missing", "-999") == (clean, False)
    assert "--missing -999" in command("update", "a.csv", "--method", "split", "--state", "s")[2]
