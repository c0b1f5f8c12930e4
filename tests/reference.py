"""The ledger's rules on times that are whole numbers, slowly and obviously. It shares no ledger code.

It has no blocks and no base: a replay starts a new method and goes over every fact. It forgets only in that
an event for a time far older than its memory is late. It knows nothing of wrong clocks, expiry or capacities.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tests.reference_methods import method_for
from tests.reference_pace import Cadence, Readings


@dataclass(eq=False)
class Forecast:
    time: float
    issued: float | None
    cell: tuple
    value: float
    known: float
    kept: bool  # Whether the method takes note of it...
    scored: bool  # ...and learns its outcome.
    learned: bool = False
    n: int = 0
    status: str = "ok"
    bounds: list = field(default_factory=list)  # None for an empty interval.
    needs_issuing: bool = False

    @property
    def made(self):
        return self.time if self.issued is None else self.issued


class Series:
    def __init__(self, settings, counts):
        self.settings, self.counts, self.delay = settings, counts, settings.get("delay", 0)
        self.memory, self.readings = settings.get("memory", 4400), Readings(self.note_hold)
        self.forecasts, self.actuals, self.values, self.void = [], {}, {}, {}
        self.filled, self.waiting = set(), []
        self.edited = self.is_urgent = False
        self.times = self.replayed_at = self.replays = self.lag = self.lag_votes = 0
        self.start_method()

    def start_method(self):
        self.method, self.cadence, self.frontier = method_for(**self.settings), Cadence(), -math.inf

    def note_hold(self):
        self.edited |= self.method.relearns and self.frontier > -math.inf

    def at(self, time):
        return sorted(
            (one for one in self.forecasts if one.time == time),
            key=lambda one: one.made if one.issued is not None else -math.inf,
        )

    def has_value(self, time):
        return self.actuals.get(time) is not None

    def is_forgotten(self, time):
        return time < self.frontier - 3 * self.memory

    def estimates(self, time):
        return self.readings.estimates(time, self.values[time])

    def issue(self, forecast):
        stale = forecast.kept and self.cadence.is_stale(
            forecast.time, forecast.made - self.delay - self.readings.hold, self.frontier
        )
        forecast.needs_issuing = False
        return self.method.issue(forecast, stale), stale

    def learn(self, time, forecasts):
        self.cadence.note_gap(time)
        for forecast in forecasts:
            self.waiting = [task for task in self.waiting if task[-1] is not forecast]
            if forecast.needs_issuing:
                self.issue(forecast)
            self.method.learn(forecast, *self.estimates(time), self.cadence)
            forecast.learned = True
        self.frontier = max(self.frontier, time)

    def resume(self, until):
        while self.waiting and self.waiting[0][0] <= until:
            _, is_issue, _, forecast = self.waiting.pop(0)
            if is_issue:
                self.issue(forecast)
            else:
                others = [task[-1] for task in self.waiting if not task[1]]
                self.learn(
                    forecast.time, [one for one in self.at(forecast.time) if one in (forecast, *others)]
                )

    def recent_replays(self):
        weeks = (self.times - self.replayed_at) / (self.memory // 8)
        return weeks + 1 / (self.memory // 8), max(self.replays - weeks, 0)

    def go_back(self):
        self.replays, self.replayed_at = min(self.recent_replays()[1] + 1, 26), self.times
        outcomes = sorted(self.filled | {time for time in self.actuals if self.has_value(time)})
        self.waiting = []
        for order, forecast in enumerate(self.forecasts):
            if forecast.kept:
                if next((time for time in outcomes if time > forecast.known), None) in self.filled:
                    usual = min(forecast.made - max(self.lag, self.delay), forecast.time - 0.5)
                    forecast.known = max(forecast.known, usual)
                forecast.needs_issuing = True
                self.waiting.append((forecast.known, True, order, forecast))
                self.waiting += [(forecast.time, False, order, forecast)] * forecast.learned
        self.waiting.sort(key=lambda task: task[:3])
        self.filled, self.edited, self.is_urgent = set(), False, False
        self.start_method()

    def learn_until(self, cutoff, replay_until, withheld):
        cutoff = min(cutoff, self.readings.final_until(self.cadence.spacing))
        ready = [one for one in self.forecasts if one.scored and not one.learned and self.has_value(one.time)]
        for time in sorted({one.time for one in ready if one.time <= cutoff} - {withheld}):
            self.resume(time - 0.5)
            self.times += not any(one.learned for one in self.at(time))
            self.edited |= time <= self.frontier and self.method.relearns
            self.learn(
                time, [one for one in self.at(time) if one in ready or (one.learned and self.is_waiting(one))]
            )
        self.resume(max(replay_until, self.frontier))

    def is_waiting(self, forecast):
        return any(task[-1] is forecast for task in self.waiting)

    def predict(self, event):
        time, issued, cell = event["time"], event.get("issued"), (event.get("horizon"), event.get("group"))
        same_time = [] if self.is_forgotten(time) else self.at(time)
        twins = [other for other in same_time if (other.issued, other.cell) == (issued, cell)]
        for twin in twins:
            if twin.value == event["forecast"]:
                self.counts["repeated"] += 1
                return twin, False

        cutoff = (issued if issued is not None else time if self.delay else math.inf) - self.delay
        known, was_learned = min(cutoff, time - 0.5), any(other.learned for other in same_time)
        restated = (
            any(twin.scored for twin in twins) and self.has_value(time) and (was_learned or time <= cutoff)
        )
        kept, (weeks, recent) = not (restated or self.is_forgotten(time)), self.recent_replays()
        is_past, held_from = (
            issued is not None and cutoff < min(self.frontier, time),
            self.readings.final_until(self.cadence.spacing),
        )
        replay_until, frontier = min(known, held_from), self.frontier
        if self.method.relearns and kept and is_past and recent + 1 < 26:
            self.filled |= set() if same_time else {time}
            self.go_back()
            frontier = -math.inf
        elif self.is_urgent or (self.edited and time > self.frontier and weeks >= min(recent / 20, 1) ** 2):
            frontier = min(frontier, held_from) if self.method.relearns else frontier
            self.go_back()
        replay_until = max(replay_until, frontier)
        is_own_learned = restated or (was_learned and time <= replay_until)
        self.learn_until(cutoff, replay_until, None if is_own_learned else time)

        drafts = [twin for twin in twins if twin.scored and not self.has_value(time)]
        if drafts and (
            (drafts[-1].needs_issuing and self.is_waiting(drafts[-1])) or self.method.is_fresh(drafts[-1])
        ):
            self.replace(drafts[-1])
        forecast = Forecast(time, issued, cell, event["forecast"], min(self.frontier, known), kept, kept)
        (forecast.bounds, forecast.n, forecast.status), stale = self.issue(forecast)
        is_own_learned |= was_learned and time <= self.frontier
        if self.is_forgotten(time) or is_own_learned or (issued is not None and self.frontier > cutoff):
            forecast.status = "late"
            self.counts["late"] += 1
        elif stale:
            forecast.status = "stale"
        elif -math.inf < self.frontier < time:
            self.lag = self.lag if self.lag_votes > 0 else forecast.made - self.frontier
            self.lag_votes = min(
                self.lag_votes + (1 if self.lag == forecast.made - self.frontier else -1), 200
            )
        if not self.is_forgotten(time):
            self.filled |= {time} if not same_time and time < self.frontier else set()
            self.forecasts.append(forecast)
        return forecast, True

    def replace(self, draft):
        draft.scored, draft.kept = False, not self.is_waiting(draft)
        self.waiting = [task for task in self.waiting if task[-1] is not draft]
        self.counts["replaced"] += 1

    def observe(self, time, actual, with_fresh_forecast):
        old = self.actuals.get(time)
        if self.is_forgotten(time):
            self.counts["late"] += 1
        elif time in self.actuals and (actual == old or (old is None and actual == self.void.get(time))):
            self.counts["repeated"] += not with_fresh_forecast
        elif actual is None:
            self.counts["missing"] += 1
            self.actuals[time] = old
        elif old is None:
            if time < self.frontier:
                self.filled.add(time)
                for forecast in self.at(time) if time in self.actuals and self.method.relearns else ():
                    forecast.needs_issuing = True
            self.actuals[time], self.values[time] = actual, [actual]
            self.readings.note_reading(time, self.cadence.spacing, self.standing)
        else:
            self.revise(time, actual)

    def standing(self, version):
        """By time, each reading that has a forecast and was revised at most so often, with that."""
        times = [
            time for time in self.actuals if self.has_value(time) and len(self.values[time]) <= version + 1
        ]
        return {time: (self.actuals[time], self.at(time)[-1].value) for time in times if self.at(time)}

    def in_method(self, time):
        return [one for one in self.at(time) if one.learned and not self.is_waiting(one)]

    def revise(self, time, actual):
        learned = self.estimates(time)[0]
        self.counts["revised"] += 1
        self.actuals[time] = actual
        self.values[time].append(actual)
        for forecast in self.in_method(time):
            self.edited |= self.method.relearns
            self.method.revise(forecast, learned, self.estimates(time)[0])
        if self.at(time):
            forecast = self.at(time)[-1].value
            self.readings.note_revision(time, self.values[time], forecast, self.cadence)

    def retract(self, time):
        if self.has_value(time):
            self.counts["missing"] += 1
            self.is_urgent |= bool(self.in_method(time))
            for forecast in self.at(time):
                forecast.needs_issuing |= (
                    forecast.learned and not self.is_waiting(forecast) and self.method.relearns
                )
                forecast.learned = False
            self.waiting = [task for task in self.waiting if task[1] or task[-1].time != time]
            self.void[time], self.actuals[time] = self.actuals[time], None
            self.filled.discard(time)


class Reference:
    def __init__(self, **settings):
        self.levels, self.counts, self.judge = settings["levels"], Counter(), method_for(**settings)
        self.series = defaultdict(lambda: Series(settings, self.counts))

    def run(self, events):
        for event in events:
            series, fresh = self.series[event["series"]], False
            if "action" in event:
                series.retract(event["time"])
            if "forecast" in event:
                forecast, fresh = series.predict(event)
                yield self.record(event, forecast)
            if "actual" in event:
                series.observe(event["time"], event["actual"], fresh)

    def record(self, event, forecast):
        record = {name: value for name, value in event.items() if name != "actual"}
        outer = self.judge.low, self.judge.high
        for level, bounds in reversed(list(zip(self.levels, forecast.bounds, strict=True))):
            outer = bounds or (min(max(forecast.value, outer[0]), outer[1]),) * 2
            record[f"lower_{level}"], record[f"upper_{level}"] = outer
        return {**record, "n": forecast.n, "status": forecast.status}

    def totals(self):
        judged = [
            self.judge.misses(forecast, series.actuals[forecast.time])
            for series in self.series.values()
            for forecast in series.forecasts
            if forecast.scored and series.has_value(forecast.time)
        ]
        hits = {level: sum(not misses[place] for misses in judged) for place, level in enumerate(self.levels)}
        counted = {name: self.counts[name] for name in ("missing", "repeated", "revised", "late", "replaced")}
        return {"learned": len(judged), **counted, "expired": 0, "refused": 0, "hits": hits}
