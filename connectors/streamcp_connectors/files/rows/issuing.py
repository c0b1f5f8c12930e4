"""Issue times for files that have none: the rule that a header implies, on the file's own clock."""

from collections.abc import Sequence

import polars as pl

from streamcp.tables import OFFSET
from streamcp_connectors.files import names
from streamcp_connectors.files.issue_rule import DAY_AHEAD, IssueRule


def assumed_rules(
    forecasts: Sequence[str], headers: Sequence[Sequence[str]]
) -> tuple[str | None, dict[str, str]]:
    """The rule for the longest lead that a header states, and the forecasts that state a shorter one.

    `headers` has those of each kind of file. A forecast that states no lead gets the longest, which cannot
    look ahead.
    """
    leads = {header: hours for found in headers for header in found if (hours := names.hours_ahead(header))}
    if not leads:
        return None, {}
    longest = _rule(max(leads.values()))
    own = {name: _rule(leads[name]) for name in forecasts if name in leads and len(forecasts) > 1}
    return longest, {name: rule for name, rule in own.items() if rule != longest}


def _rule(hours: int) -> str:
    return DAY_AHEAD if hours == 24 else f"{hours}h before" if hours % 24 else f"{hours // 24} days before"


def with_issue_times(frame: pl.DataFrame, rule: str, zone: str | None, time_unit: str | None) -> pl.DataFrame:
    """Without a zone, times that were written with their offset from UTC keep their own days."""
    parsed = IssueRule.parse(rule)
    if zone or OFFSET not in frame.columns or not parsed.daily:
        return parsed.apply(frame, zone, time_unit)
    offset = pl.col(OFFSET).fill_null(pl.duration())
    local = parsed.apply(frame.with_columns(pl.col("time") + offset), None)
    # The day's first offset is the one that held the day before, even if the clocks change during it.
    day = [pl.col("time").dt.date(), *(["series"] if "series" in frame.columns else [])]
    return local.with_columns(
        pl.col("issued") - offset.get(pl.col("time").arg_min()).over(day), time=frame["time"]
    )
