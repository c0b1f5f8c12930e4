"""The columns that follow from a batch's own, whichever route it came by."""

import math

import numpy as np

from streamcp.events.columns import Coded, Columns, Mask, compact, convert
from streamcp.events.encoding import Encoder
from streamcp.events.fields import category_key, is_category, read_feature
from streamcp.ledger.labels import CellKeys, label_text
from streamcp.methods.base.keys import text_key


def add_labels(encoder: Encoder, batch: Columns, horizon: Coded | None, group: Coded | None) -> None:
    """Where `by="lead"` has given a row a lead, that stands in for its horizon."""
    if horizon is None and group is None:
        return
    nothing: Coded = np.zeros(batch.count, np.int64), [None]
    (horizon_codes, horizons), (group_codes, groups) = horizon or nothing, group or nothing
    if "lead" in batch.fields:
        convert(horizon_codes, horizons, lambda value: label_text("horizon", value), "", batch.refusals)
        horizon_codes = np.where(batch.fields["lead"] > -math.inf, len(horizons), horizon_codes)
        horizons = [*horizons, None]
    codes, pairs = compact(horizon_codes * len(groups) + group_codes)

    def read(pair: int) -> CellKeys:
        return encoder.store.labels.keys(horizons[pair // len(groups)], groups[pair % len(groups)])

    keys = np.array(convert(codes, pairs, read, CellKeys(0.0, 0.0, math.nan), batch.refusals)).reshape(-1, 3)
    batch.fields.update({name: keys[codes, place] for place, name in enumerate(CellKeys._fields)})


def add_calendar(encoder: Encoder, batch: Columns, dated: Mask | bool) -> None:
    """What the times say: leads, offsets from UTC, and holidays."""
    fields = batch.fields
    if encoder.by_lead and "issued" in fields:
        lead = fields["time"] - fields["issued"]
        fields["lead"] = np.where(np.isnan(lead), -math.inf, lead)
    if (encoder.is_local or encoder.calendar) and (dated := dated & ~np.isnan(fields["time"])).any():
        times = fields["time"][dated]
        offsets = fields["utc_offset"] = np.zeros(batch.count)
        if encoder.is_local:
            offsets[dated] = encoder.clock.utc_offsets(times)
        if encoder.calendar:
            fields["holiday"] = np.zeros(batch.count)
            fields["holiday"][dated] = encoder.calendar.are_holidays(times + offsets[dated])


def add_series_keys(encoder: Encoder, batch: Columns) -> None:
    if "series_key" in encoder.plan.reads:
        codes = batch.series_codes()
        names = convert(codes, batch.names, lambda name: label_text("series", name), "", batch.refusals)
        batch.fields["series_key"] = np.array(list(map(text_key, names)))[codes]


def add_text_feature(batch: Columns, name: str, key: float, column: Coded) -> None:
    """An entry of `x` that holds text. Each row has a category, a number in quotes, or nothing."""

    def read(value: object) -> tuple[float, float]:
        if is_category(value):
            return math.nan, category_key(name, value)
        return read_feature(f"x.{name}", value), math.nan

    codes, values = column
    found = np.array(convert(codes, values, read, (math.nan, math.nan), batch.refusals)).reshape(-1, 2)
    batch.items |= {f"x_{name}": (key, found[codes, 0]), f"category {name}": (math.nan, found[codes, 1])}


def void_marks(encoder: Encoder, batch: Columns) -> Mask | None:
    """Make missing the actuals that mean "no reading", and say which they were."""
    if not (encoder.marks and "actual" in batch.fields):
        return None
    is_mark = np.isin(batch.fields["actual"], list(encoder.marks))
    batch.fields["actual"] = np.where(is_mark, math.nan, batch.fields["actual"])
    return is_mark
