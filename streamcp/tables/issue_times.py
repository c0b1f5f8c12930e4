"""When a row without `issued` was issued, by its horizon: a duration earlier, or so many steps earlier."""

import math
import re
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamcp.errors import SettingsError
from streamcp.ledger.outcomes import known_times
from streamcp.ledger.store import Store
from streamcp.settings.spans import span_length, tidy_span
from streamcp.tables.columns import Floats, Ints, Mask, distinct, floats


def leads_of(horizon: pl.Series) -> Floats | None:
    """The microseconds of the horizons that are durations, and NaN for others. None if there is none."""
    if horizon.dtype == pl.Duration:
        leads = floats(horizon.dt.total_microseconds())
    elif horizon.dtype in (pl.String, pl.Categorical, pl.Enum):
        codes, labels = distinct(horizon)
        leads = np.array([_duration(label or "") for label in labels])[codes]
    else:
        return None
    return None if np.isnan(leads).all() else leads


def _duration(label: str) -> float:
    """pandas writes "1 days 06:00:00", and ISO 8601 "P1DT6H"."""
    text = re.sub(r"(\d+):(\d\d):(\d\d)$", r"\1h \2min \3s", label.strip().lower().removeprefix("+"))
    if re.fullmatch(r"p(\d+d)?(t(\d+[hms])+)?", text):
        text = text[1:].replace("t", "")
    elif re.fullmatch(r".*[\d.]|\d+ ?m", text):  # steps, or what may be months as well as minutes
        return math.nan
    try:
        return span_length(tidy_span("horizon", text, None))
    except SettingsError:
        return math.nan


def distinct_times(codes: Ints, times: Floats) -> pl.DataFrame:
    return pl.DataFrame({"code": codes, "time": times}).drop_nans().unique()


def earlier_times(
    store: Store, names: list[str], codes: Ints, fields: dict[str, Floats]
) -> Iterator[pl.DataFrame]:
    """The times from earlier calls that these rows' horizons reach, so that a series may come in parts."""
    held = [(code, store.indices[name]) for code, name in enumerate(names) if name in store.indices]
    if held:
        reach = int(fields["horizon"][counts_steps(fields["horizon"])].max()) + 1
        firsts = np.full(len(names), math.inf)
        np.fmin.at(firsts, codes, fields["time"])
        known = ((code, known_times(store.root, index)) for code, index in held)
        times = [own[max(own.searchsorted(firsts[code]) - reach, 0) :].copy() for code, own in known]
        yield distinct_times(
            np.repeat([code for code, _ in held], list(map(len, times))), np.concatenate(times)
        )


class TimeGrid:
    """Each series' own times, which a whole-number horizon counts.

    Counting them, not a fixed step, keeps months, business days and gaps free of look-ahead.
    """

    def __init__(self, parts: Iterable[pl.DataFrame]) -> None:
        """Each part is what `distinct_times` gives."""
        grid = pl.concat(parts).unique().sort("code", "time")
        self._keys = _paired(grid["code"].to_numpy(), grid["time"].to_numpy())
        series = grid.group_by("code", maintain_order=True).agg(step=pl.col("time").diff().min())
        self._codes, self._steps = series["code"].to_numpy(), series["step"].fill_null(1.0).to_numpy()
        self._firsts = self._keys.real.searchsorted(self._codes)

    def issue_times(self, codes: Ints, fields: dict[str, Floats]) -> Floats:
        """`issued`, filled in for horizons that count steps. Before a series' first time, its least step."""
        time, horizon = fields["time"], fields["horizon"]
        issued = fields.get("issued", np.full(len(time), math.nan)).copy()
        rows = np.flatnonzero(counts_steps(horizon) & np.isnan(issued) & ~np.isnan(time))
        series = self._codes.searchsorted(codes[rows])
        wanted = self._keys.searchsorted(_paired(codes[rows], time[rows])) - horizon[rows].astype(np.int64)
        place = np.maximum(wanted, self._firsts[series])
        issued[rows] = self._keys.imag[place] - (place - wanted) * self._steps[series]
        return issued


def counts_steps(horizon: Floats) -> Mask:
    is_whole: Mask = (horizon >= 0) & (horizon == np.floor(horizon))
    return is_whole


def _paired(codes: Ints, times: Floats) -> NDArray[np.complex128]:
    """NumPy orders complex numbers by one part and then the other."""
    return codes + 1j * times
