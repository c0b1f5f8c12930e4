"""Takes a call through a fleet that is larger than memory, in steps that each keep the budget."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from streamcp.errors import EventError
from streamcp.events.columns import Ints
from streamcp.events.records import REFUSED
from streamcp.fleet.arrays import OnError
from streamcp.fleet.paged import PagedFleet

Result = TypeVar("Result")


def steps(fleet: PagedFleet, starts: Ints, runs_in_memory: int = 0) -> Iterator[slice]:
    """`starts` divide a call's rows into runs that each need one series, and end with their number.

    While no series is on disk, a step may take `runs_in_memory`.
    """
    first = 0
    while first < len(starts) - 1:
        runs = fleet.group_size if fleet.away else max(fleet.group_size, runs_in_memory)
        start, first = int(starts[first]), min(first + runs, len(starts) - 1)
        yield slice(start, int(starts[first]))
        fleet.trim(int(starts[first]) - start)


def in_steps(
    fleet: PagedFleet,
    names: Sequence[str],
    codes: Ints,
    order: Ints,
    apply: Callable[[Ints, OnError], Result],
    refusal: Callable[[int, str], EventError],
    on_error: OnError,
) -> list[Result]:
    """Apply the rows in this order, as one call. Without `on_error`, a refusal undoes every step.

    `codes` are the rows' places in `names`. `refusal` makes the error for a row of the whole call.
    """
    starts = np.append(np.flatnonzero(np.diff(codes[order], prepend=-1)), len(order))
    results, causes = [], dict[int, str]()
    with fleet.warning_once():
        try:
            with fleet.whole_or_nothing():
                for step in steps(fleet, starts):
                    rows, errors = order[step], list[EventError]()
                    results.append(apply(rows, errors.append))
                    causes |= {int(rows[(error.position or 1) - 1]): error.cause for error in errors}
                    fleet.store.unmeasured += [names[code] for code in np.unique(codes[rows]).tolist()]
                if causes and on_error is None:
                    raise refusal(*min(causes.items()))
        except EventError:
            fleet.tally[REFUSED] += 1
            raise
        if on_error:
            for row, cause in sorted(causes.items()):
                on_error(refusal(row, cause))
    return results
