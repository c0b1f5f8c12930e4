"""What `streamcp update` says of a morning."""

from dataclasses import dataclass
from pathlib import Path
from zoneinfo import ZoneInfo

import polars as pl

from streamcp.engine import Engine, held_actuals, read_state
from streamcp.events import Counts, to_datetime
from streamcp.settings import Settings, nearest_to_90
from streamcp_connectors.cli.messages import counted
from streamcp_connectors.files.sheet import listed, quoted
from streamcp_connectors.files.updating import Morning

_CAUSES = {
    "stale": "stale, as no actuals have come for long (see streamcp status)",
    "fallback": "from the fallback, as the method was doing worse",
    "warming_up": "still warming up",
    "unbounded": "unbounded",
    "late": "late, as later actuals were already known",
}
_MOST_NAMED = 3


@dataclass
class Outcome:
    morning: Morning
    before: pl.DataFrame  # the series' `health`
    after: pl.DataFrame
    counts_before: Counts
    counts: Counts
    settings: Settings

    def changed(self, column: str, *conditions: pl.Expr) -> pl.DataFrame:
        """The series whose `column` has risen, or that meet a condition. Columns of before end in `_old`."""
        both = self.after.join(self.before, "series", "left", suffix="_old", maintain_order="left")
        new, old = pl.col(column), pl.col(f"{column}_old")
        return both.filter(pl.any_horizontal(new > old, old.is_null() & (new != 0), *conditions))

    def learned(self) -> str:
        before, after, actuals = self.counts_before, self.counts, self.morning.actuals
        settled, revised = after.learned - before.learned, after.revised - before.revised
        if not (actuals or settled):
            return "there were no actuals"
        if not (settled or revised):  # As when an export overlaps the last.
            return f"{counted(actuals, 'actual')} settled no further forecast"
        text = f"{counted(actuals, 'actual')} settled {counted(settled, 'forecast')}"
        if revised:
            return f"{text}, and revised {counted(revised, 'earlier actual')}"
        level = nearest_to_90(after.hits)
        hits = after.hits[level] - before.hits[level]
        return f"{text}, {hits:,} inside the {level}% interval"

    def concerns(self, names_new_series: bool) -> list[str]:
        morning, troubled, after = self.morning, dict(self.morning.troubled), self.after
        if "stale" not in after["status"]:
            troubled.pop("stale", None)  # These same files have ended the outage.
        concerns = [
            f"{counted(troubled[status], 'interval')} {cause}"
            for status, cause in _CAUSES.items()
            if status in troubled
        ]
        if "stale" in troubled and {"issued", "horizon"}.isdisjoint(morning.intervals.columns):
            concerns.append("if forecasts are always made this far ahead, backtest again with --issued-at")
        met = ("learned", "revised", "repeated")
        if morning.actuals and all(self.counts[name] == self.counts_before[name] for name in met):
            concerns.append("no actual met a forecast for its series and time")
        concerns += self._outliers()
        news = {
            "no actuals for long, so stale:": after.filter(status="stale"),
            "coverage too low to be chance for": after.filter(status="low_coverage"),
            "readings are now treated as provisional for": self.changed("provisional"),
            "new series": after.join(self.before, "series", "anti") if names_new_series else after.clear(),
            "a drift alarm for": self.changed("last_drift"),
        }
        names = {what: sorted(rows["series"]) for what, rows in news.items()}
        names["a member has yet to come for some times of the sum"] = morning.short_sums
        concerns += [f"{what} {listed(series, _MOST_NAMED)}" for what, series in names.items() if series]
        if morning.refusals:
            concerns.append(f"{counted(len(morning.refusals), 'row')} refused")
        return concerns

    def _outliers(self) -> list[str]:
        time, old_time = pl.col("outlier_time"), pl.col("outlier_time_old")
        is_other = (time == old_time) & (pl.col("outlier_actual") != pl.col("outlier_actual_old"))
        rows = self.changed("outliers", time > old_time, is_other)
        examples = [
            f"{row['outlier_actual']:g}{self._at(row['outlier_time'], row['dated'])}"
            + (f" in {quoted(row['series'])}" if row["series"] else "")
            for row in rows.head(_MOST_NAMED).iter_rows(named=True)
        ]
        more = f" and in {rows.height - _MOST_NAMED:,} more series" if rows.height > _MOST_NAMED else ""
        text = f"readings far out of the ordinary, lastly {', '.join(examples)}{more}"
        return [f"{text} (see streamcp undo and retract)"] if examples else []

    def _at(self, time: float | None, dated: float) -> str:
        if time is None:
            return ""
        if not dated:
            return f" at {time:.15g}"
        moment = to_datetime(time).astimezone(ZoneInfo(self.settings.timezone or "UTC"))
        return f" at {moment.replace(tzinfo=None).isoformat(' ', 'seconds' if moment.second else 'minutes')}"


def contradictions(outcome: Outcome, engine: Engine, state: Path) -> dict[str, int]:
    """For each series, how many of the saved actuals the engine has now replaced with others."""
    revised, counts = outcome.changed("revised")["series"], {}
    if len(revised):
        with read_state(state, engine.settings.keywords()) as saved:
            for name in revised:
                now = held_actuals(engine, name)
                counts[name] = sum(
                    now.get(time, old) != old for time, old in held_actuals(saved, name).items()
                )
    return {name: count for name, count in counts.items() if count}
