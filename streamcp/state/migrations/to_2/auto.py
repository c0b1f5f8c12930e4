"""`auto`, from version 1 to 2: the model stays, and what was learned for each level is spread over the grid.

The hedge starts with all its weight on the model, which is what version 1 sent.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from streamcp.settings.settings import Settings
from streamcp.state.migrations.frozen import frozen
from streamcp.state.migrations.saved import SavedSeries
from streamcp.state.migrations.to_2.histogram import upgrade_histogram
from streamcp.state.trees import Node, Words

_HALF = 16
_EXACT_WINDOW = 1000
_GROWN_SCORES, _GROWN_BLOCKS = 100, 5000.0
_SOONER = 20
_SCALE_CHANGES = {0: 0.15, 3: 0.1, 4: -0.15, 14: -0.2, 17: -0.1, 29: -0.15, 31: 0.5}
"""By feature: the log scale's prior coefficient in version 1, less that in 2. What was learned adds to it."""
_SIDES = np.repeat([-1.0, 1.0], _HALF)


def upgrade(series: SavedSeries, settings: Settings) -> None:
    old, new, shared = frozen("auto", 1), frozen("auto", 2), series.shared
    assert shared is not None
    head = old.read("Series", shared.words)
    volatility = old.read("Volatility", shared.words[old["VOLATILITY"] :])
    wait = 1 + volatility["gap"][0]
    backlog = series.cells["backlog"].sum()
    start = new.write("Series", head, negatives=head["negative"], usual_unanswered=backlog)[0]
    # The regressions mature sooner now. The scores in the window were made at the maturity that they had.
    ending = new.write("Volatility", volatility, count=np.ceil(volatility["count"] / _SOONER))[0]
    shared.words = np.concatenate([start, shared.words[old["CLOCK"] : old["VOLATILITY"]], ending])
    shared.children += [None] * (new["MODEL_LINKS"] - old["MODEL_LINKS"])
    if pair := shared.children[old["REGRESSIONS"]]:
        coefficients = pair.words[old["SCALE_REGRESSION"] + old["COEFFICIENTS"] :].view(np.float32)
        coefficients[list(_SCALE_CHANGES)] += list(_SCALE_CHANGES.values())
    for group in filter(None, shared.child(old["GROUPS"]).children):
        _upgrade_group(group, settings, wait, 1 + head["extra_forecasts"][0])

    memos = old.read("Prediction", series.memos)
    predictions = new.write("Prediction", memos, utc_offset=memos["utc_offset"] / 60)
    series.memos = np.hstack([predictions, series.memos[:, old["MEMO_WORDS"] :]])
    for note in filter(None, series.notes):
        kept, added = old.read("Note", note.words), new["NOTE_WORDS"] - old.width("Note")
        start = new.write("Note", kept, terms_at=kept["terms_at"] + added, times=head["times"] - int(wait))[0]
        knots = np.zeros(new["NOTE_WORDS"] - len(start))
        note.words = np.concatenate([start, knots, note.words[old.width("Note") :]])


def change_own_words(series: SavedSeries, change: Callable[[Words], Words]) -> None:
    """After `upgrade`: rewrite the part of each note that belongs to a method built on `auto`."""
    new = frozen("auto", 2)
    for note in filter(None, series.notes):
        kept, first = new.read("Note", note.words), new["NOTE_WORDS"]
        own = change(note.words[first : kept["terms_at"][0]])
        start = new.write("Note", kept, terms_at=first + len(own))[0]
        parts = start, note.words[len(start) : first], own, note.words[kept["terms_at"][0] :]
        note.words = np.concatenate(parts)


def _tails() -> NDArray[np.float64]:
    return np.array([frozen("auto", 2)[f"TAIL_{knot}_IN_10000"] / 10_000 for knot in range(_HALF)])


def _on_grid(by_tail: NDArray[np.floating], settings: Settings) -> NDArray[np.float64]:
    """Rows with each level's lower and upper value, as rows of knots. They fade to 0 at the median."""
    known = np.log([0.5, *np.array(settings.alphas) / 2])[::-1]
    weights = np.array([np.interp(np.log(_tails()), known, row[::-1]) for row in np.eye(len(known))[1:]])
    weights[:, -1] = 0
    return np.hstack([by_tail[:, 0::2] @ weights, (by_tail[:, 1::2] @ weights)[:, ::-1]])


def _as_words(knots: NDArray[np.float64]) -> Words:
    return knots.astype(np.float32).ravel().view(np.float64)


def _upgrade_group(group: Node, settings: Settings, wait: float, forecasts_per_time: float) -> None:
    old, new, links = frozen("auto", 1), frozen("auto", 2), group.children
    head, tail_count = old.read("Group", group.words), 2 * len(settings.alphas)
    scores, kept = upgrade_histogram(links[old["SCORES"]], settings.window)
    exact, exact_kept = upgrade_histogram(links[old["EXACT_SCORES"]], min(settings.window, _EXACT_WINDOW))
    counts = {"outcomes": max(kept, exact_kept), "offered": kept, "kept": kept, "exact_kept": exact_kept}
    # Version 1 leaned on no prior, so a window that is past its warm-up goes on without one.
    blocks = _GROWN_BLOCKS if kept >= _GROWN_SCORES else head["count"] / forecasts_per_time / wait
    state = new.write("Calibration", head, **counts, unread=-1, wait=wait, blocks=blocks, hedge=1.0)[0]
    shares = group.words[None, old.width("Group") :][:, :tail_count] / np.repeat(settings.alphas, 2) * 2
    drifts = -_SIDES * np.minimum(_on_grid(shares, settings) * np.r_[_tails(), _tails()[::-1]], 0.5)
    start = np.concatenate([new.write("Group", head)[0], state, _as_words(drifts)])
    group.words = np.pad(start, (0, new["GROUP_WORDS"] - len(start)))

    offsets = None
    if hours := links[old["HOUR_TRACKERS"]]:
        by_hour = _on_grid(hours.words.reshape(old["HOURS"], tail_count), settings)
        slopes = group.child(old["BENDS"]).words.view(np.float32).reshape(tail_count, -1).T
        offsets = Node(_as_words(np.vstack([by_hour, _SIDES * _on_grid(slopes, settings)])))
    links[new["SCORES"]], links[new["EXACT_SCORES"]] = scores, exact
    links[new["RESIDUALS"]], links[new["OFFSETS"]] = None, offsets
    for lead in filter(None, links[old["FIRST_LEAD"] :]):
        head, trackers = old.read("Lead", lead.words), lead.words[None, old["LEAD_TRACKERS"] :]
        start = new.write("Lead", head, raw_excess=head["excess"])[0]
        interactions = lead.words[old["LEAD_OFFSETS"] : old["LEAD_TRACKERS"]]
        lead.words = np.concatenate([start, interactions, _as_words(_on_grid(trackers, settings))])
