"""The ledger: a forecast's life from its interval to its outcome, under the rules in docs/events.md.

    OPEN --a value--> READY --a forecast that may use it--> LEARNED
    OPEN --a null---> CLOSED --a value--> READY
    OPEN or CLOSED --another value for the same forecast--> IGNORED
    READY or LEARNED --a retraction--> CLOSED
    OPEN or READY --past the limit--> expired

Hits are counted when an outcome arrives. It is learned only when a forecast may use it, which is what
keeps look-ahead out and makes the result independent of how early outcomes are delivered.
"""

import math

from streamcp.jit.compiler import inlined
from streamcp.jit.nodes import append, exists
from streamcp.ledger.actuals import retract, take_outcome, time_of_outcome
from streamcp.ledger.expiry import expire_one
from streamcp.ledger.forecasts import note_clock, take_forecast
from streamcp.ledger.history.forgetting import forget
from streamcp.ledger.layout import (
    HAS_FORECAST,
    HAS_OUTCOME,
    HISTORY,
    LANDING_FIELDS,
    LANDINGS,
    NO_RECORD,
    OUTCOME_ONLY,
    RETRACTION,
    TIMELESS_START,
    TIMELESS_STEP,
    Event,
    History,
    Run,
    Series,
)
from streamcp.ledger.refusals import objection
from streamcp.ledger.storage import open_series, series_at
from streamcp.methods.base.interface import Context


@inlined
def apply_event(run: Run, event: Event, context: Context) -> None:
    """Apply one event and write its answer. A refused event changes nothing."""
    flags, time = int(event.flags), event.time
    node = series_at(run.root, int(event.series))
    status = run.answers + (run.row * run.row_stride + run.field_stride)
    status[0] = objection(run, node, flags, time)
    if status[0] != NO_RECORD:
        run.refused += 1
        return
    if flags & RETRACTION:
        if exists(node):
            retract(run, node, time, event.issued)
        return
    if not exists(node):
        node = open_series(run, int(event.series))
    series, fate = Series(node), OUTCOME_ONLY
    if flags & HAS_FORECAST:
        if math.isnan(time):
            time = TIMELESS_START + TIMELESS_STEP * series.timeless_forecasts
        fate = take_forecast(run, node, event, context, time)
        if fate < 0:
            status[0] = fate
            run.refused += 1
            return
    else:
        note_clock(series, event)
        if math.isnan(time):
            time = time_of_outcome(run, node, event.actual)
    if flags & HAS_OUTCOME:
        take_outcome(run, node, event, time, fate)
    if run.lists_landings:
        row = append(run.lists, LANDINGS, len(LANDING_FIELDS))
        row[0], row[1], row[2], row[3] = event.series, time, event.issued, context.labels
        row[4], row[5] = event.actual if flags & HAS_OUTCOME else math.nan, fate
    while series.pending > run.max_open:
        expire_one(run, node, event.issued)
    if History(node + HISTORY).until_forgetting <= 0:
        forget(run, node)
