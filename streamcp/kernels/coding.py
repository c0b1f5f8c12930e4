"""Writes columns of numbers to a stream of bits, exactly, and reads them back.

A value is stored as its difference from a prediction, in a Rice code that follows the size of its column's
differences. One that was predicted exactly takes a bit. A float is first made a whole number, by the cheapest
of its column's forms that loses nothing: as a decimal, in single precision, or by its bits.

The same calls do both jobs: each returns the value, which is ignored as an argument when reading. A format
is therefore written down once.
"""

import math

from streamcp.jit.bits import bit_length, bits_of, float_of, shift_down
from streamcp.jit.checks import require
from streamcp.jit.compiler import inlined, kernel
from streamcp.jit.pointers import Int32, Pointer, Struct, ints, words
from streamcp.kernels.decimals import MAX_DIGITS, from_decimal, to_decimal

WORDS_PER_VALUE = 2
"""The most that one takes."""
_SINGLE, _DOUBLE = MAX_DIGITS + 1, MAX_DIGITS + 2  # Forms. The lower ones are numbers of decimals.
_SINGLE_SHIFT = 52 - 23
_MOST_SOUGHT_DIGITS = 6
_ESCAPE, _TAG_BITS = 6, 7  # So many ones begin a tag, which gives a difference's length or a new form.
_FORM_TAGS = 65 + MAX_DIGITS


class Coder(Struct):
    """Followed by its `_Column`s, which start as zeros. For writing, so must the stream's first word."""

    stream: Pointer
    position: int  # In bits.
    end: int  # For reading, the stream's bits less those of its last word, which is spare. Otherwise 0.


class _Column(Struct):
    shift: Int32  # The low bits that a difference is expected to fill.
    form: Int32


CODER_WORDS = Coder.WORDS
"""And one for each column."""


@inlined
def _column(coder: Coder, column: int) -> _Column:
    return _Column(words(coder) + (CODER_WORDS + column))


@inlined
def _put(coder: Coder, bits: int, count: int) -> None:
    at, offset = ints(coder.stream) + (coder.position >> 6), coder.position & 63
    at[0] |= bits << offset
    at[1] = shift_down(shift_down(bits, 1), 63 - offset)
    coder.position += count


@inlined
def _peek(coder: Coder) -> int:
    require(coder.position < coder.end, "a sealed block")
    at, offset = ints(coder.stream) + (coder.position >> 6), coder.position & 63
    return int(shift_down(at[0], offset) | at[1] << 1 << (63 - offset))


@inlined
def _lowest(bits: int, count: int) -> int:
    return bits & ((1 << count) - 1)


@inlined
def _adapt(column: _Column, length: int) -> None:
    """Follow the median length, and jump to one that is far off."""
    wanted = min(max(length - 1, 0), 56)
    step = wanted - column.shift
    column.shift += step if step < -5 else step >> 1 if step > 5 else (step > 0) - (step < 0)


@kernel
def _write(coder: Coder, column: _Column, difference: int) -> None:
    folded = (difference << 1) ^ (difference >> 63)
    high, length = shift_down(folded, column.shift), bit_length(folded)
    if 0 <= high < _ESCAPE:
        _put(coder, _lowest(-1, high) | _lowest(folded, column.shift) << (high + 1), high + 1 + column.shift)
    else:
        _put(coder, _lowest(-1, _ESCAPE) | length << _ESCAPE, _ESCAPE + _TAG_BITS)
        _put(coder, _lowest(folded, length - 1), length - 1)
    _adapt(column, length)


@kernel
def _read(coder: Coder, column: _Column) -> int:
    while True:
        bits = _peek(coder)
        high = bit_length(~bits & (bits + 1) | (bits == -1) << 62) - 1  # The ones before the first zero.
        if high < _ESCAPE:
            coder.position += high + 1 + column.shift
            folded = high << column.shift | _lowest(shift_down(bits, high + 1), column.shift)
            break
        tag = _lowest(bits >> _ESCAPE, _TAG_BITS)
        coder.position += _ESCAPE + _TAG_BITS
        require(0 < tag <= _FORM_TAGS + _DOUBLE, "a sealed block")
        if tag <= 64:
            folded = _lowest(_peek(coder), tag - 1) | 1 << (tag - 1)
            coder.position += tag - 1
            break
        column.form = tag - _FORM_TAGS
    _adapt(column, bit_length(folded))
    return shift_down(folded, 1) ^ -(folded & 1)


@inlined
def _passes_exact(coder: Coder, column: _Column, is_exact: bool) -> bool:
    """The short way for the commonest case: an exact prediction, in a column that expects one."""
    at, offset = ints(coder.stream) + (coder.position >> 6), coder.position & 63
    if coder.end:
        is_exact = coder.position < coder.end and not at[0] >> offset & 1
    if column.shift or not is_exact:
        return False
    if offset == 63 and not coder.end:
        at[1] = 0
    coder.position += 1
    return True


@inlined
def code_whole(coder: Coder, column: int, value: int, predicted: int) -> int:
    state = _column(coder, column)
    if _passes_exact(coder, state, value == predicted):
        return predicted
    if coder.end:
        return predicted + _read(coder, state)
    _write(coder, state, value - predicted)
    return value


@inlined
def _to_whole(value: float, form: int) -> int:
    if form <= MAX_DIGITS:
        return to_decimal(value, form)
    return bits_of(value) >> (_SINGLE_SHIFT if form == _SINGLE else 0)


@inlined
def _from_whole(whole: int, form: int) -> float:
    if form <= MAX_DIGITS:
        return from_decimal(whole, form)
    return float_of(whole << (_SINGLE_SHIFT if form == _SINGLE else 0))


@inlined
def _fits(value: float, form: int) -> bool:
    return bits_of(_from_whole(_to_whole(value, form), form)) == bits_of(value)


@kernel
def _change_form(coder: Coder, column: _Column, value: float, form: int) -> None:
    """To the first that fits, from `form` on."""
    while not _fits(value, form):
        form = form + 1 if form < _MOST_SOUGHT_DIGITS else max(form + 1, _SINGLE)
    if form != column.form:
        _put(coder, _lowest(-1, _ESCAPE) | (_FORM_TAGS + form) << _ESCAPE, _ESCAPE + _TAG_BITS)
        column.form = form


@kernel
def _code_inexact(coder: Coder, column: _Column, value: float, predicted: float) -> float:
    """A difference of 0 stands for the prediction itself, so a form that may round that counts on from 1."""
    if coder.end:
        difference = _read(coder, column)
        whole = _to_whole(predicted, column.form) + difference - (difference > 0 and column.form != _DOUBLE)
        return _from_whole(whole, column.form) if difference else predicted
    difference = 0
    if bits_of(value) != bits_of(predicted):
        if column.form > MAX_DIGITS and math.isfinite(value) and not math.isfinite(predicted):
            _change_form(coder, column, value, 0)  # Only a gap had made it give up decimals.
        whole = _to_whole(value, column.form)
        if bits_of(_from_whole(whole, column.form)) != bits_of(value):
            _change_form(coder, column, value, column.form)
            whole = _to_whole(value, column.form)
        difference = whole - _to_whole(predicted, column.form)
        difference += difference >= 0 and column.form != _DOUBLE
    _write(coder, column, difference)
    return value


@inlined
def code_number(coder: Coder, column: int, value: float, predicted: float) -> float:
    """The prediction must come out the same on every processor, so it may not be a NaN that was computed."""
    state = _column(coder, column)
    if _passes_exact(coder, state, bits_of(value) == bits_of(predicted)):
        return predicted
    return _code_inexact(coder, state, value, predicted)


@inlined
def expect_digits(coder: Coder, column: int, digits: int) -> None:
    """Say how many decimals a column's next value is likely to have, where the reader knows that too."""
    if abs(digits) <= MAX_DIGITS:
        _column(coder, column).form = digits
