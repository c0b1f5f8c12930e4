"""`auto`, from version 2 to 3: the history goes to single precision, and the guard gets the residuals.

Three features have given their places to new ones, whose coefficients start at zero.
"""

import numpy as np
from numpy.typing import NDArray

from streamcp.settings.settings import Settings
from streamcp.state.migrations.frozen import Records, frozen
from streamcp.state.migrations.saved import SavedSeries
from streamcp.state.trees import Node, Words

_LANES = 32
_NEW_LOCATION_FEATURES, _NEW_SCALE_FEATURES = [7], [7, 30]
_RESIDUAL_WINDOW, _MOST_NEGATIVES, _LONGEST_WEEK = 1000, 10, 336
_FINEST = 1 / 64
_SHRINKAGE_PRIOR, _FIRST_SLOPES = 60.0, {"shift": 0.5, "interaction": 0.5, "scale": 1.0}


def upgrade(series: SavedSeries, settings: Settings) -> None:
    old, new, shared = frozen("auto", 2), frozen("auto", 3), series.shared
    assert shared is not None
    head, clock = old.read("Series", shared.words), old.read("Clock", shared.words[old["CLOCK"] :])
    negative_until = head["times"] + _RESIDUAL_WINDOW * np.minimum(head["negatives"], _MOST_NEGATIVES)
    series.clock = shared.words[old["CLOCK"] : old["MOMENT"]]
    masses = shared.words[old["POINT_MASSES"] :]
    parts = [
        new.write("Series", head, negative_until=negative_until)[0],
        new.write("Clock", clock)[0],
        new.write("PointMasses", old.read("PointMasses", masses))[0],
        masses[old.width("PointMasses") :],
    ]
    shared.words = np.concatenate(parts)
    shared.children += [None] * (new["MODEL_LINKS"] - old["MODEL_LINKS"])
    groups = (
        list(filter(None, shared.child(old["GROUPS"]).children)) if shared.children[old["GROUPS"]] else []
    )
    if history := shared.children[old["HISTORY"]]:
        units = [old.read("Group", group.words)["unit"][0] for group in groups]
        _upgrade_history(history, clock[0], max(units, default=0.0) or 1.0)
    if pair := shared.children[old["REGRESSIONS"]]:
        _forget(pair.words[old["COEFFICIENTS"] : old["DIRECTION"]], _NEW_LOCATION_FEATURES)
        _forget(pair.words[old["INTERACTIONS"] :], _NEW_LOCATION_FEATURES)
        _forget(
            pair.words[old["SCALE_REGRESSION"] :][old["COEFFICIENTS"] : old["DIRECTION"]], _NEW_SCALE_FEATURES
        )
    for group in groups:
        _upgrade_group(group, settings)

    memos = old.read("Prediction", series.memos)
    series.memos = np.hstack([new.write("Prediction", memos), series.memos[:, old["MEMO_WORDS"] :]])
    for note, memo in zip(series.notes, memos, strict=False):
        if note:
            _upgrade_note(note, memo["kind"] == old["MODELLED"])


def _forget(vectors: Words, features: list[int]) -> None:
    vectors.view(np.float32).reshape(-1, _LANES)[:, features] = 0.0


def _halved(vector: Words) -> Words:
    """Each float32's upper half."""
    return ((vector.view(np.uint32) + 0x8000) >> 16).astype(np.uint16).view(np.float64)


def _upgrade_note(note: Node, is_modelled: bool) -> None:
    old, new, words = frozen("auto", 2), frozen("auto", 3), note.words
    kept = old.read("Note", words)
    terms_at = int(kept["terms_at"][0])
    start = new.write("Note", kept, terms_at=terms_at + new["NOTE_WORDS"] - old["NOTE_WORDS"], season=1.0)[0]
    parts = [
        np.pad(start, (0, new.width("Guard"))),
        words[old["KNOTS"] : old["DISAGREEMENT"]],
        _halved(words[old["DISAGREEMENT"] : old["NOTE_WORDS"]]),
        words[old["NOTE_WORDS"] : terms_at],
    ]
    if is_modelled:
        terms = words[terms_at:]
        location = terms[old["LOCATION_FEATURES"] : old["SCALE_FEATURES"]]
        _forget(location, _NEW_LOCATION_FEATURES)
        terms[old["SCALE_FEATURES"] :].view(np.int8)[_NEW_SCALE_FEATURES] = 0
        parts += [terms[: old["LOCATION_FEATURES"]], _halved(location), terms[old["SCALE_FEATURES"] :]]
    note.words = np.concatenate(parts)


def _singles(records: Records, scale: float, *names: str) -> dict[str, NDArray[np.float64]]:
    return {name: np.clip(records[name] / scale, -1e30, 1e30) for name in names}


def _upgrade_history(node: Node, clock: np.void, scale: float) -> None:
    old, new = frozen("auto", 2), frozen("auto", 3)
    head, rest = old.read("History", node.words), node.words[old.width("History") :]
    length = int(head["ring_mask"][0]) + 1
    steps: Records = old.read("Step", rest[: length * old.width("Step")].reshape(length, -1))
    profiles = old.read("Profile", rest[length * old.width("Step") :].reshape(-1, old.width("Profile")))
    while clock["week_steps"] > _LONGEST_WEEK and length >= 5 * max(clock["day_steps"], 32):
        length //= 2
    steps = np.sort(steps[steps["index"] > -(2**62)], order="index")  # So that the latest take the places.
    ring = new.write("Step", np.zeros(length, steps.dtype), index=-1)
    values = _singles(steps, scale, "forecast", "residual", "expected")
    ring[steps["index"] % length] = new.write("Step", steps, index=steps["index"] % 2**31, **values)
    counts = {name: np.minimum(np.ceil(profiles[name]), 10_000) for name in ("visits", "errors_seen")}
    bias = profiles["residual"][-clock["week_slots"] :].mean()
    parts = [
        np.pad(new.write("History", head, scale=scale, bias=bias, ring_mask=length - 1)[0], (0, _LANES // 2)),
        ring.ravel(),
        new.write("Profile", profiles, **counts, **_singles(profiles, scale, "actual", "residual")).ravel(),
    ]
    node.words = np.concatenate(parts)


def _scores_in(node: Node) -> NDArray[np.float64]:
    """A histogram's scores from the oldest on, each at the middle of its bin."""
    old = frozen("histogram", 2)
    head, shifts = old.read("Histogram", node.words)[0], 10 * np.arange(old["PER_WORD"])
    ring = (node.words[old["RING"] :].view(np.int64)[:, None] >> shifts & 1023).ravel()[: head["count"]]
    steps = np.roll(ring, -head["head"]) - old["ZERO"]
    middles = 2 * (old["FIRST_CODE"] + np.abs(steps)) - 1 << old["DROPPED_BITS"] - 1
    return np.asarray(np.sign(steps) * (middles.view(np.float64) - _FINEST))


def _size_window(ratios: NDArray[np.float64], reference: float, limit: int) -> Node:
    new = frozen("size_window", 3)
    codes = (ratios.view(np.int64) + (1 << new["DROPPED_BITS"] - 1) >> new["DROPPED_BITS"]) - new[
        "FIRST_CODE"
    ]
    ring = np.clip(codes, 0, 2**15 - 1).astype(np.int16)
    halves = np.concatenate([np.pad(half, (0, len(ring) % 2)) for half in (np.sort(ring), ring)])
    values = {"count": len(ring), "head": len(ring) % limit, "reference": reference}
    start = new.write("SizeWindow", np.zeros(1, [("count", int)]), **values)[0]
    return Node(np.concatenate([start, halves.view(np.float64)]))


def _shrunk_sums(head: Records) -> dict[str, NDArray[np.float64]]:
    """The slopes take over the shrinking by maturity, which the scores in the window were made with."""
    sums = {}
    for term, start in _FIRST_SLOPES.items():
        weight, prior = head[f"{term}_square"] + _SHRINKAGE_PRIOR, start * _SHRINKAGE_PRIOR
        slope = np.minimum((head[f"{term}_cross"] + prior) / weight, 1.0)
        sums[f"{term}_cross"] = (head["maturity"][0] or 1.0) * slope * weight - prior
    return sums


def _upgrade_group(group: Node, settings: Settings) -> None:
    old, new, links = frozen("auto", 2), frozen("auto", 3), group.children
    head, state = old.read("Group", group.words), old.read("Calibration", group.words[old["CALIBRATION"] :])
    limit, ratios, reference = min(settings.window, _RESIDUAL_WINDOW), np.empty(0), state["reference"][0]
    leads = list(filter(None, links[old["FIRST_LEAD"] :]))
    bias = np.median([old.read("Lead", lead.words)["bias"][0] for lead in leads] or 0.0)
    if residuals := links[old["RESIDUALS"]]:
        folded = _scores_in(residuals) / _FINEST
        ratios = np.where(folded > 0, 1 + folded, 1 / (1 - folded)) * (folded > 1 - 2**15)
    elif scores := links[old["SCORES"]]:  # Version 1 kept no residuals, so its scores stand in for them.
        reference = head["unit"][0]
        ratios = np.abs(_scores_in(scores)[-limit:] + bias / (reference or 1.0))
    links[new["RESIDUALS"]] = _size_window(ratios, reference, limit) if len(ratios) else None
    parts = [
        new.write("Group", head, is_fitted=head["maturity"] > 0, bias=bias, **_shrunk_sums(head))[0],
        new.write("Calibration", state, residuals=len(ratios), unread=-1)[0],
        group.words[old["DRIFTS"] :],
    ]
    group.words = np.concatenate(parts)
    if offsets := links[old["OFFSETS"]]:
        offsets.words[old["SLOPES"] :].reshape(_LANES, -1)[_NEW_SCALE_FEATURES] = 0.0
    for lead in leads:
        interactions = lead.words[old["LEAD_OFFSETS"] : old["LEAD_TRACKERS"]]
        _forget(interactions, _NEW_LOCATION_FEATURES)
        start = np.concatenate([new.write("Lead", old.read("Lead", lead.words))[0], interactions])
        lead.words = np.pad(start, (0, new["LEAD_WORDS"] - len(start)))
