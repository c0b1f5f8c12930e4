"""When forecasts were made, for files that do not say: rules such as "10:00 day before"."""

import re
from dataclasses import dataclass
from datetime import timedelta

import polars as pl

from streamcp.errors import SettingsError
from streamcp.events import EARLIEST, LATEST
from streamcp.settings import MICROS_PER_UNIT
from streamcp_connectors.files.rows.times import is_zoned, to_utc

# When European operators publish day-ahead load forecasts, two hours before the auction closes.
DAY_AHEAD = "10:00 day before"
DAILY = re.compile(
    r"(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d),? (?:on )?(?:the )?"
    r"(?:(?P<same>same day)|(?:(?P<days>[1-9]\d{0,2}) )?days? (?:before|ahead)"
    r"|previous day|d-(?P<minus>[1-9]\d?))"
)
LEAD = re.compile(r"(?P<count>\d{1,5}) ?(?P<unit>m|min|minutes?|h|hours?|d|days?) (?:before|ahead)")
MINUTES = {"m": 1, "h": 60, "d": 1440}


@dataclass(frozen=True)
class IssueRule:
    """`shift` after the start of the forecast's day, or, if not `daily`, after its time."""

    shift: timedelta
    daily: bool

    @classmethod
    def parse(cls, text: str) -> "IssueRule":
        spelled = " ".join(text.lower().split())
        if found := DAILY.fullmatch(spelled):
            days = 0 if found["same"] else int(found["days"] or found["minus"] or 1)
            return cls(timedelta(days=-days, hours=int(found["hour"]), minutes=int(found["minute"])), True)
        if found := LEAD.fullmatch(spelled):
            return cls(-timedelta(minutes=int(found["count"]) * MINUTES[found["unit"][0]]), False)
        raise SettingsError(
            f"--issued-at {text!r} is not understood; write '10:00 day before', '18:00 2 days before',"
            " '06:00 same day', '3h before' or 'none'"
        )

    def apply(self, frame: pl.DataFrame, zone: str | None, time_unit: str | None = None) -> pl.DataFrame:
        """The frame with `issued`, reckoned on the clock of `zone`, or else of the time column itself."""
        time = frame.get_column("time", default=pl.Series())
        if time.dtype.is_numeric() and time_unit:
            micros = (time.cast(pl.Float64) * MICROS_PER_UNIT[time_unit]).clip(EARLIEST, LATEST)
            time = micros.cast(pl.Int64).cast(pl.Datetime("us", "UTC"))
        if not time.dtype.is_temporal():
            raise SettingsError("--issued-at needs dates as times; for numbers, give --time-unit or --delay")
        if "issued" in frame.columns:
            raise SettingsError(
                "the file says when forecasts were issued; to use --issued-at, add --issued none"
            )
        issued = self._times(time, zone).alias("issued")
        if not is_zoned(time):
            # Clock readings like the times beside them, unless a clock change makes one unclear.
            clock = issued.dt.replace_time_zone(None)
            issued = clock if to_utc(clock, zone).null_count() == issued.null_count() else issued
        return frame.clone().insert_column(frame.get_column_index("time") + 1, issued)

    def _times(self, time: pl.Series, zone: str | None) -> pl.Series:
        time = time.cast(pl.Datetime("us")) if time.dtype == pl.Date else time
        if not self.daily and (is_zoned(time) or zone is None):
            return time + self.shift
        if is_zoned(time):
            time = time.dt.convert_time_zone(zone) if zone else time
            assert isinstance(time.dtype, pl.Datetime)
            zone = time.dtype.time_zone
        clock = time.dt.replace_time_zone(None)
        if not self.daily:
            return _earliest(clock, zone) + self.shift
        return _earliest(clock.dt.truncate("1d") + self.shift, zone)


def _earliest(clock: pl.Series, zone: str | None) -> pl.Series:
    """Around a clock change, the earlier reading is the one that cannot look ahead."""
    placed = [
        readings.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        for readings in (clock, clock - timedelta(hours=1))
    ]
    return placed[0].fill_null(placed[1])
