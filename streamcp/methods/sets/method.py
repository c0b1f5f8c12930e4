"""Prediction sets for classification.

A set holds each label whose score is at most the conformal quantile of the true labels' scores. The
score is 1 − p (`lac`), the top probability less p (`margin`), or the probability of all likelier labels
plus a random share of its own (`aps`).
`per_class` ranks each label among its own past scores. Under `aci` and `auto` the miss rate is steered.

If the examples are exchangeable, `split`'s set holds the true label with probability at least 1 − α,
and with `per_class` it does so for each label. The steered sets have ACI's long-run bound instead.

Sadinle, Lei and Wasserman (2019), Least Ambiguous Set-Valued Classifiers with Bounded Error Levels.
Romano, Sesia and Candès (2020), Classification with Valid and Adaptive Coverage.

>>> import streamcp
>>> engine = streamcp.Engine(method="split", levels=(80,))
>>> for _ in range(9):
...     _ = engine.predict(probabilities={"rain": 0.25, "sun": 0.75})
...     engine.observe("rain")
>>> engine.predict(probabilities={"rain": 0.5, "sun": 0.3, "snow": 0.2}).sets
{80: ['rain', 'sun']}
"""

import math

from streamcp.errors import SettingsError
from streamcp.jit.compiler import entry_point, inlined
from streamcp.jit.pointers import Pointer, Struct, address, ints
from streamcp.kernels.draws import uniform
from streamcp.methods.base.interface import (
    EMPTY,
    UNBOUNDED,
    WARMING_UP,
    Call,
    Method,
    Plan,
    Request,
    item_count,
)
from streamcp.methods.base.quantiles import require_support, supports
from streamcp.methods.sets.notes import Label, label_at, new_labels, true_label
from streamcp.methods.sets.pools import (
    CELL_LINKS,
    class_pool,
    common_pool,
    make_common_pool,
    pool_push,
    pool_replace,
    pool_steer,
    pool_withdraw,
    set_thresholds,
)
from streamcp.methods.sets.scores import (
    UNLISTED_SCORE,
    likeliest,
    score_complement,
    score_cumulative,
    score_margin,
)

SCORES = ("lac", "aps", "margin")
_APS, _MARGIN = SCORES.index("aps"), SCORES.index("margin")


class _Options(Struct):
    score: float  # Its place in SCORES.
    randomized: float
    per_class: float
    never_empty: float
    adaptive: float


class _Memo(Struct):
    lessons: int  # Outcomes that the cell had learned when the set was sent.
    padded: int  # Bit i is set if level i would have been empty without `never_empty`...
    padding: float  # ...and got this label.
    learned: float  # The label that was learned, or NaN if the forecast did not list it.
    class_ticket: int


@inlined
def _admit(call: Call, label: Label) -> int:
    label.included = 0
    for level in range(call.level_count):
        label.included |= (label.score <= call.bounds[level]) << level
    return label.included


@entry_point
def issue(call: Call) -> None:
    options, memo = _Options(call.parameters), _Memo(call.memo)
    labels, count, draws = new_labels(call), item_count(call), ints(call.shared)
    if options.score == _APS:
        score_cumulative(call, labels, uniform(draws[0]) if options.randomized else 1.0)
        draws[0] += call.kept
    elif options.score == _MARGIN:
        score_margin(call, labels)
    else:
        score_complement(call, labels)

    call.n = set_thresholds(call, common_pool(call))
    label_at(labels, count).score = UNLISTED_SCORE
    unbounded = filled = _admit(call, label_at(labels, count))
    for index in range(count):
        label = label_at(labels, index)
        if options.per_class:
            call.n = min(call.n, set_thresholds(call, class_pool(call, label.key, False)))
        filled |= _admit(call, label)

    memo.lessons, memo.padded = ints(call.cell)[0], 0
    empty = ~filled & ((1 << call.level_count) - 1)
    if empty and options.never_empty and count:
        label = label_at(labels, likeliest(call))
        label.included |= empty
        memo.padded, memo.padding = empty, label.key
    elif empty:
        call.status = EMPTY
    if unbounded:
        call.status = UNBOUNDED
    if not supports(call.n, call.alphas[call.level_count - 1], 1):
        call.status = WARMING_UP


@inlined
def _own_pool(call: Call) -> Pointer:
    """The pool of the label in the memo."""
    key = _Memo(call.memo).learned
    has_own = _Options(call.parameters).per_class and not math.isnan(key)
    return class_pool(call, key, True) if has_own else common_pool(call)


@inlined
def _is_own(call: Call, pool: Pointer) -> bool:
    return address(pool) != address(common_pool(call))


@inlined
def _steer(call: Call, pool: Pointer, missed: int, direction: float) -> None:
    options, memo = _Options(call.parameters), _Memo(call.memo)
    # Beside per-class pools the common one decides few labels, so misses say nothing about its level.
    if options.adaptive and (_is_own(call, pool) or not options.per_class):
        # A hit by padding counts as a miss, or an accurate classifier would wind α_t up without end.
        missed |= memo.padded if memo.learned == memo.padding else 0
        pool_steer(call, pool, missed, memo.lessons, direction)


@inlined
def _teach_class(call: Call, label: Label) -> None:
    _Memo(call.memo).learned = label.key
    pool = _own_pool(call)
    _steer(call, pool, call.missed, 1.0)
    if _is_own(call, pool):
        _Memo(call.memo).class_ticket = pool_push(call, pool, label.score, ints(call.cell)[0])


@entry_point
def learn(call: Call) -> None:
    label = true_label(call)
    ints(call.cell)[0] += 1
    call.ticket = pool_push(call, make_common_pool(call), label.score, ints(call.cell)[0])
    _teach_class(call, label)


@entry_point
def revise(call: Call) -> None:
    label, pool = true_label(call), _own_pool(call)
    _steer(call, pool, call.missed_before, -1.0)
    if _is_own(call, pool):
        pool_withdraw(pool, _Memo(call.memo).class_ticket)
    pool_replace(common_pool(call), call.ticket, label.score)
    _teach_class(call, label)


@entry_point
def score(call: Call) -> None:
    call.score = true_label(call).score


def plan(request: Request) -> Plan:
    options = request.options
    if options["score"] not in SCORES:
        raise SettingsError(f"score must be one of {', '.join(SCORES)}, not {options['score']!r}")
    require_support(request, 1)
    switches = [options[name] for name in ("randomized", "per_class", "never_empty", "adaptive")]
    return Plan(
        issue,
        learn,
        revise,
        score,
        parameters=(SCORES.index(options["score"]), *switches),
        memo_words=_Memo.WORDS,
        has_notes=True,
        cell_words=1,
        cell_links=CELL_LINKS,
        shared_words=1,
    )


METHOD = Method(
    plan,
    options={"score": "lac", "per_class": False, "randomized": True, "never_empty": False, "adaptive": False},
)
