"""The nodes of rivals and own quantiles. `auto`'s checks call these."""

from streamcp.jit.checks import check_fields, require
from streamcp.jit.compiler import kernel
from streamcp.jit.nodes import child, exists, links, size
from streamcp.kernels.histogram import check_histogram
from streamcp.methods.auto.layout import ENSEMBLE
from streamcp.methods.base.interface import Call, note
from streamcp.methods.ensemble import layout
from streamcp.methods.ensemble.layout import (
    BLEND_NOTE_WORDS,
    BLENDER_WORDS,
    BLENDS,
    ENTRIES_WORDS,
    ENTRY_WORDS,
    OWN_QUANTILES,
    PARTS,
    RIVALS,
    RIVALS_WORDS,
    ROW_WORDS,
    SCORE_WINDOW,
    Entries,
    Rivals,
    entry_at,
    input_at,
    note_part,
    series_part,
)
from streamcp.state.schema import Schema, constants_in, structs_in


@kernel
def check_ensemble(call: Call) -> None:
    node = child(call.shared, ENSEMBLE)
    require(not exists(node) or links(node) == PARTS, "the rivals and quantiles")
    rivals, blender = series_part(call, RIVALS), series_part(call, OWN_QUANTILES)
    if exists(rivals):
        require(size(rivals) > RIVALS_WORDS, "the rivals")
        check_fields(Rivals(rivals))
        require(size(rivals) == RIVALS_WORDS + Rivals(rivals).input_count * ROW_WORDS, "the rivals")
        require(input_at(rivals, 0).key == 0, "the rivals")
    if exists(blender):
        require(size(blender) == BLENDER_WORDS + BLENDS and links(blender) == 1, "the model's quantiles")
        check_histogram(child(blender, 0), SCORE_WINDOW)


@kernel
def check_ensemble_note(call: Call) -> None:
    require(links(note(call)) == 0 or links(note(call)) == PARTS, "a forecast's note")
    entries, blend = note_part(call, RIVALS), note_part(call, OWN_QUANTILES)
    require(not exists(blend) or size(blend) == BLEND_NOTE_WORDS, "a forecast's quantiles")
    if exists(entries):
        require(size(entries) > ENTRIES_WORDS, "a forecast's rivals")
        check_fields(Entries(entries))
        require(size(entries) == ENTRIES_WORDS + Entries(entries).count * ENTRY_WORDS, "a forecast's rivals")
        require(entry_at(entries, 0).key == 0, "a forecast's rivals")


SCHEMA = Schema(
    2,
    structs_in(layout),
    constants_in(layout, "RIVALS OWN_QUANTILES HOURS MAX_INPUTS ROW_WORDS KNOT_COUNT SCORE_WINDOW")
    | constants_in(layout, "CENTER_SHARES SHAPE_SHARES MODEL_KNOTS CALIBRATED_KNOTS METHOD_KNOTS"),
    uses=["histogram"],
)
