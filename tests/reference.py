"""The ledger's rules with `split` and `aci`, slowly and obviously. It shares no code with the engine.

It never forgets and holds no reading back, so it matches the engine on short series with odd revisions.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from fractions import Fraction


@dataclass
class Forecast:
    time: float
    issued: float | None
    cell: tuple
    value: float
    serial: int
    n: int = 0
    status: str = "ok"
    bounds: list = field(default_factory=list)  # None for an empty interval.
    scored: bool = True
    learned: bool = False
    score: float = math.nan
    lessons_before: int = 0


@dataclass
class Cell:
    drifts: list
    learned: list = field(default_factory=list)
    issued: int = 0
    backlog: float = 1.0


class Cadence:
    def __init__(self):
        self.times, self.silences, self.frontier = [], [[0]], None
        self.step = self.pause = self.usual = 0

    def is_stale(self, time, made, frontier):
        if self.times and (gap := time - max(self.times)) > 0:
            step = self.step or gap
            self.step = min(max(gap, step / 1.25), step * 1.25)
            self.pause = max(0.998 * max(self.pause, gap if gap <= 100 * step else 0), self.step)
        self.times.append(time)
        if frontier != self.frontier:
            *_, earlier, last = [0, *map(max, self.silences)]
            if len(self.silences) > 8:
                last = min(last, max(earlier, 2 * self.usual + self.step))
            self.frontier, self.usual = frontier, max(0.995 * self.usual, last)
            self.silences.append([0])
        silence = made - (min(self.times) if frontier is None else frontier)
        patience = 3 * self.usual + 6 * self.step + self.pause
        is_young = len(self.silences) <= 8
        stale = self.step > 0 and silence > max(patience, 400 * self.step * is_young)
        if not (stale and is_young):
            self.silences[-1].append(silence)
        return stale


class Reference:
    def __init__(self, method, levels, window, step=None, signed=False, delay=0, limits=(None, None)):
        self.levels, self.window, self.step, self.delay = levels, window, step, delay
        self.adaptive, self.tails = method == "aci", 2 if signed else 1
        self.low = -math.inf if limits[0] is None else limits[0]
        self.high = math.inf if limits[1] is None else limits[1]
        self.alphas = [round(1 - level / 100, 9) for level in levels]
        self.forecasts, self.actuals = defaultdict(list), defaultdict(dict)
        self.cells = defaultdict(lambda: Cell([0.0] * len(levels)))
        self.counts, self.cadences = Counter(), defaultdict(Cadence)

    def run(self, events):
        for event in events:
            fresh = False
            if "forecast" in event:
                forecast, fresh = self.predict(event)
                yield self.record(event, forecast)
            if "actual" in event:
                self.observe(event["series"], event["time"], event["actual"], fresh)

    def rank(self, n, alpha):
        alpha = Fraction(round(min(max(alpha, 0), 1) * 10**9), 10**9)
        return 0 if alpha == 1 else math.ceil((n + 1) * (1 - alpha / self.tails))

    def clip(self, value):
        return min(max(value, self.low), self.high)

    def predict(self, event):
        series, time, issued = event["series"], event["time"], event.get("issued")
        key = series, event.get("horizon"), event.get("group")
        same_time = [other for other in self.forecasts[series] if other.time == time]
        twins = [other for other in same_time if (other.issued, other.cell) == (issued, key)]
        for twin in twins:
            if twin.value == event["forecast"]:
                self.counts["repeated"] += 1
                return twin, False

        made = issued if issued is not None else time if self.delay else math.inf
        restated = bool(twins) and self.actuals[series].get(time) is not None
        own = any(other.learned for other in same_time) or (restated and time + self.delay <= made)
        for other in sorted(
            self.forecasts[series], key=lambda f: (f.time, -math.inf if f.issued is None else f.issued)
        ):
            known = self.actuals[series].get(other.time) is not None and other.time + self.delay <= made
            if known and other.scored and not other.learned and (other.time != time or own):
                self.learn(other, self.actuals[series][other.time])

        cell = self.cells[key]
        if twins and self.actuals[series].get(time) is None and twins[-1].lessons_before == len(cell.learned):
            twins[-1].scored = False
            self.counts["replaced"] += 1
        forecast = Forecast(time, issued, key, event["forecast"], cell.issued, scored=not (restated and own))
        cell.issued += forecast.scored
        forecast.lessons_before = len(cell.learned)
        self.issue(forecast, cell)
        seen = [other.time for other in self.forecasts[series] if other.learned]
        usable = (time if issued is None else issued) - self.delay
        if forecast.scored and self.cadences[series].is_stale(time, usable, max(seen, default=None)):
            forecast.status = "stale"
        if own or (issued is not None and any(other + self.delay > issued for other in seen)):
            forecast.status = "late"
            self.counts["late"] += 1
        self.forecasts[series].append(forecast)
        return forecast, True

    def issue(self, forecast, cell):
        scores = sorted(other.score for other in cell.learned[-self.window :])
        n = forecast.n = len(scores)
        ranks = [self.rank(n, alpha + drift) for alpha, drift in zip(self.alphas, cell.drifts, strict=True)]
        if self.rank(n, self.alphas[-1]) > n:
            forecast.status = "warming_up"
        elif max(ranks) > n:
            forecast.status = "unbounded"
        elif min(ranks) < 1:
            forecast.status = "empty"
        for level in range(len(ranks)):
            rank = max(ranks[: level + 1])
            if rank < 1:
                forecast.bounds.append(None)
                continue
            above = scores[rank - 1] if rank <= n else math.inf
            below = scores[n - rank] if rank <= n and self.tails == 2 else -above
            forecast.bounds.append((self.clip(forecast.value + below), self.clip(forecast.value + above)))

    def misses(self, forecast, actual):
        return [bounds is None or not bounds[0] <= actual <= bounds[1] for bounds in forecast.bounds]

    def steer(self, forecast, pushes):
        cell = self.cells[forecast.cell]
        step = 0.005 / math.sqrt(cell.backlog) if self.step is None else self.step
        for level, push in enumerate(pushes):
            if self.adaptive and self.rank(forecast.n, self.alphas[level]) <= forecast.n:
                cell.drifts[level] += step * push

    def set_score(self, forecast, actual):
        forecast.score = actual - forecast.value if self.tails == 2 else abs(actual - forecast.value)

    def learn(self, forecast, actual):
        cell = self.cells[forecast.cell]
        cell.learned.append(forecast)
        cell.backlog += max(0.01, 1 / len(cell.learned)) * (cell.issued - forecast.serial - cell.backlog)
        misses = self.misses(forecast, self.clip(actual))
        self.steer(forecast, [alpha - miss for alpha, miss in zip(self.alphas, misses, strict=True)])
        self.set_score(forecast, actual)
        forecast.learned = True

    def observe(self, series, time, actual, with_fresh_forecast):
        actuals = self.actuals[series]
        old = actuals.get(time)
        if time in actuals and old == actual:
            self.counts["repeated"] += not with_fresh_forecast
        elif actual is None:
            self.counts["missing"] += 1
            actuals[time] = old
        else:
            self.counts["revised"] += old is not None
            actuals[time] = actual
            for forecast in sorted(
                self.forecasts[series], key=lambda f: -math.inf if f.issued is None else f.issued
            ):
                if forecast.time == time and forecast.learned:
                    before, now = (self.misses(forecast, self.clip(value)) for value in (old, actual))
                    self.steer(forecast, [one - other for one, other in zip(before, now, strict=True)])
                    self.set_score(forecast, actual)

    def record(self, event, forecast):
        record = {name: value for name, value in event.items() if name != "actual"}
        outer = self.low, self.high
        for level, bounds in reversed(list(zip(self.levels, forecast.bounds, strict=True))):
            outer = bounds or (min(max(forecast.value, outer[0]), outer[1]),) * 2
            record[f"lower_{level}"], record[f"upper_{level}"] = outer
        return {**record, "n": forecast.n, "status": forecast.status}

    def totals(self):
        judged = [
            self.misses(forecast, self.actuals[series][forecast.time])
            for series, forecasts in self.forecasts.items()
            for forecast in forecasts
            if forecast.scored and self.actuals[series].get(forecast.time) is not None
        ]
        hits = {level: sum(not misses[place] for misses in judged) for place, level in enumerate(self.levels)}
        counted = {name: self.counts[name] for name in ("missing", "repeated", "revised", "late", "replaced")}
        return {"learned": len(judged), **counted, "expired": 0, "refused": 0, "hits": hits}
