"""Fills in the structs that the compiled loop reads, and keeps what they point to alive."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamcp.jit.ahead import compiling_aside
from streamcp.jit.compiler import address_of, direct
from streamcp.jit.nodes import take_list
from streamcp.jit.pointers import Struct
from streamcp.ledger import access
from streamcp.ledger.apply import Job, apply_events
from streamcp.ledger.layout import (
    ENTRY_WORDS,
    EXPLANATIONS,
    INTERVALS,
    NOTICE_FIELDS,
    NOTICES,
    RUN_LINKS,
    SETS,
    Binding,
    Run,
)
from streamcp.ledger.refusals import may_refuse
from streamcp.ledger.store import Store, owned_node
from streamcp.ledger.summary import Summary, summarise
from streamcp.methods.base.interface import Call, Context, Explainer, Plan, Verdict
from streamcp.settings.settings import Settings
from streamcp.settings.spans import span_length

LEAST_MEMORY, MOST_MEMORY = 200, 4400
NO_CONTEXT = dict.fromkeys(Context.DTYPE.names or (), math.nan) | {
    "labels": 0.0,
    "lead": -math.inf,
    "group": 0.0,
    "utc_offset": 0.0,
    "holiday": 0.0,
    "item_count": 0.0,
}


def new_struct(kind: type[Struct], **values: Any) -> NDArray[Any]:
    """One zeroed struct. An array among the values stands for its address."""
    struct = np.zeros(1, kind.DTYPE)
    for name, value in values.items():
        struct[name] = value.ctypes.data if isinstance(value, np.ndarray) else value
    return struct


class Methods:
    """An engine's compiled methods. Those for label sets and ensembles are compiled when first needed."""

    def __init__(self, settings: Settings, plan: Plan) -> None:
        self.plan = plan
        self.bindings = np.zeros(2, Binding.DTYPE)
        self.has_sets = self.has_ensembles = False
        self.watch = 0
        self._settings = settings
        self._parameters: list[NDArray[np.float64]] = []
        if settings.sets_only:
            self.bind_sets()
        else:
            # The methods that relearn take about as long to compile as the ledger does.
            with compiling_aside(apply_events, plan.issue) if plan.relearns else nullcontext():
                self._bind(INTERVALS, self.plan)
        if settings.monitor:
            self.watch = address_of(import_module("streamcp.monitor.watch").watch)

    def bind_sets(self) -> None:
        if not self.has_sets:
            self._bind(SETS, self._settings.set_plan())
            self.has_sets = True

    def bind_ensembles(self) -> None:
        """Call before the first rival or own quantile reaches the method, or state with any is loaded."""
        if not self.has_ensembles and self.plan.with_ensembles and not self._settings.sets_only:
            self._bind(INTERVALS, self.plan.with_ensembles(self.plan))
            self.has_ensembles = True

    def _bind(self, kind: int, plan: Plan) -> None:
        self._parameters.append(np.array(plan.parameters, dtype=np.float64))
        operations = ["issue", "learn", "revise", "quantiles", *(["score"] if self._settings.monitor else [])]
        sizes = (
            "relearns",
            "memo_words",
            "has_notes",
            "cell_words",
            "cell_links",
            "shared_words",
            "shared_links",
        )
        self.bindings[kind] = new_struct(
            Binding,
            parameters=self._parameters[-1],
            entry_words=ENTRY_WORDS + 2 * len(self._settings.levels) + plan.memo_words,
            **{name: address_of(getattr(plan, name)) for name in operations if getattr(plan, name)},
            **{name: getattr(plan, name) for name in sizes},
        )[0]


class Runner:
    """One thread's way into the compiled loop: `apply(address, start, stop)`."""

    def __init__(
        self, settings: Settings, methods: Methods, store: Store, percents: Sequence[float] | None = None
    ) -> None:
        """`percents`, in ascending order, stand in for the settings' quantiles."""
        self._store, self._levels = store, settings.levels
        self._probabilities = np.array(settings.quantiles if percents is None else percents) / 100
        self._values = np.zeros(len(self._probabilities) + 2)
        self.answer_width = 3 + 2 * len(settings.levels) + len(self._probabilities)
        self._alphas = np.array(settings.alphas)
        self._no_context = new_struct(Context, **NO_CONTEXT)
        self._verdict = new_struct(
            Verdict, anomaly_rate=settings.anomaly_rate, drift_threshold=settings.drift_threshold
        )
        self._lists, self._citations = owned_node(self, RUN_LINKS), owned_node(self, 1)
        self.call = new_struct(
            Call,
            level_count=len(settings.levels),
            alphas=self._alphas,
            window=settings.window,
            step=math.nan if settings.step is None else settings.step,
            delay=span_length(settings.delay),
            citations=self._citations,
            values=self._values,
        )
        lowest, highest = settings.limits
        self.run = new_struct(
            Run,
            call=self.call,
            bindings=methods.bindings,
            root=store.root,
            lists=self._lists,
            no_context=self._no_context,
            lowest=-math.inf if lowest is None else lowest,
            highest=math.inf if highest is None else highest,
            max_open=settings.max_open,
            least_memory=settings.memory or LEAST_MEMORY,
            most_memory=settings.memory or MOST_MEMORY,
            sets_only=settings.sets_only,
            watch=methods.watch,
            verdict=self._verdict,
            probabilities=self._probabilities,
            probability_count=len(self._probabilities),
        )
        self.job = new_struct(Job, run=self.run)
        self.address: int = self.job.ctypes.data
        # Compiled now, not when the first event is waiting.
        self.apply: Callable[[int, int, int], int] = direct(apply_events)

    def aim(self, events: NDArray[np.float64], answers: NDArray[np.float64]) -> None:
        """Say where events lie, and where answers go: one row each, in any memory order.

        A row of answers has `answer_width` words, or one fewer if no event has a threshold.
        """
        self.run["has_chance"] = answers.shape[1] >= self.answer_width
        self._buffers = events, answers
        self.job["events"] = events.ctypes.data
        self.run["answers"] = answers.ctypes.data
        self.run["row_stride"], self.run["field_stride"] = (stride // 8 for stride in answers.strides)

    def preview(self, packed: bytes) -> NDArray[np.float64]:
        """The answer that one encoded forecast would get. It is applied to a copy of its series."""
        event, answers, root = (
            np.frombuffer(packed).copy(),
            np.zeros((1, self.answer_width)),
            access.renew(0, 1),
        )
        try:
            access.copy_series(self._store.root, int(event[0]), root)
            event[0], self.run["root"] = 0, root
            self.aim(event, answers)
            self.apply(self.address, 0, 1)
        finally:
            self.run["root"] = self._store.root
            access.renew(root, 0)
        answer: NDArray[np.float64] = answers[0]
        return answer

    def take(self, which: int, width: int) -> NDArray[np.float64]:
        return take_list(self._lists, which).reshape(-1, width)

    def explain(self, explainer: Explainer | None) -> None:
        """From now on, have it account for each interval. None ends that."""
        self.run["explain"] = address_of(explainer.explain) if explainer else 0
        if explainer:
            self.run["explanation_words"] = 2 * (1 + len(self._levels) + explainer.term_count)

    def take_explanations(self) -> NDArray[np.float64]:
        return self.take(EXPLANATIONS, 1 + int(self.run["explanation_words"][0]))

    def take_citations(self) -> NDArray[np.float64]:
        return take_list(self._citations, 0)

    def take_expired(self) -> int:
        expired = int(self.run["expired"][0])
        self.run["expired"] = self.run["refused"] = self.run["noticed"] = 0
        return expired

    def take_notices(self) -> NDArray[np.float64]:
        """A row of `NOTICE_FIELDS` for each thing to warn of."""
        return self.take(NOTICES, len(NOTICE_FIELDS))

    def may_refuse(self, index: int, flags: int, count: int) -> bool:
        return may_refuse(self.run.ctypes.data, index, flags, count)

    def summaries(self, indices: Sequence[int]) -> NDArray[Any]:
        """For each of these series: the fields of `Summary`, and `coverage` and `width` by level."""
        by_level = [(name, np.float64, (len(self._levels),)) for name in ("coverage", "width")]
        dtype = np.dtype([*Summary.DTYPE.descr, *by_level])
        rows = np.full((len(indices), dtype.itemsize // 8), math.nan)
        run, start = self.run.ctypes.data, rows.ctypes.data
        for place, index in enumerate(indices):
            summarise(run, index, start + place * dtype.itemsize)
        return rows.view(dtype)[:, 0]
