"""For the reference ledger: a series' step and staleness, and what becomes of its first readings."""

import math
from statistics import median_low


def _clip(value, limit):
    return min(max(value, -limit), limit)


class Cadence:
    def __init__(self):
        self.gaps, self.last_time, self.step, self.is_regular, self.has_doubts = [], 0, 0, False, False
        self.times, self.furthest, self.silences, self.frontier = [], [], [[0]], -math.inf
        self.pause = self.usual = 0

    @property
    def spacing(self):
        if self.step or len(self.furthest) < 2:
            return self.step
        return (self.furthest[-1] - min(self.times)) / (len(self.furthest) - 1)

    def note_gap(self, time):
        gap, self.last_time = time - self.last_time, time
        if gap > 0:
            self.gaps.append(gap)
            if len(self.gaps) == 8 or len(self.gaps) % 16 == 0:
                self.vote(self.gaps[-16:])

    def vote(self, gaps):
        def fits(step):
            whole = sum(gap / step > 0.5 and abs(gap / step - round(gap / step)) < 0.12 for gap in gaps)
            return sum(abs(gap / step - 1) < 0.12 for gap in gaps), whole

        had_doubts, self.has_doubts = self.has_doubts, False
        if self.is_regular and fits(self.step)[0] >= 2 and fits(self.step)[1] >= len(gaps) / 2:
            return
        best = max(gaps, key=lambda gap: sum(fits(gap)))
        alike = [gap - best for gap in gaps if abs(gap / best - 1) < 0.12]
        step = best + sum(alike) / len(alike)
        is_regular = fits(step)[0] >= len(gaps) / 4 and fits(step)[1] >= 3 * len(gaps) / 4
        step = step if is_regular else median_low(gaps)
        if is_regular or self.is_regular or not self.step / 8 < step < 8 * self.step:
            self.has_doubts = bool(self.step) and not had_doubts
            if not self.has_doubts:
                self.step, self.is_regular = step, is_regular

    def is_stale(self, time, usable, frontier):
        self.times.append(time)
        if (gap := time - max(self.furthest, default=-math.inf)) > 0:
            self.furthest.append(time)
            is_pause = gap != self.step and gap <= 100 * self.spacing
            self.pause = max(0.998 * max(self.pause, gap if is_pause else 0), self.step)
        if frontier != self.frontier:
            *_, earlier, last = [0, *map(max, self.silences)]
            if len(self.silences) > 8:
                last = min(last, max(earlier, 2 * self.usual + self.spacing))
            self.frontier, self.usual = frontier, max(0.995 * self.usual, last)
            self.silences.append([0])
        silence = usable - (min(self.times) if frontier == -math.inf else frontier)
        patience = 3 * self.usual + 6 * self.spacing + max(self.pause, self.spacing)
        is_young = len(self.silences) <= 8
        stale = self.spacing > 0 and silence > max(patience, 400 * self.spacing * is_young)
        if not (stale and is_young):
            self.silences[-1].append(silence)
        return stale


class Readings:
    def __init__(self, on_hold):
        self.newest, self.stragglers, self.versions = -math.inf, 0, [Revisions(on_hold) for _ in range(3)]

    @property
    def hold(self):
        return max(each.age * each.is_holding for each in self.versions)

    def final_until(self, step):
        held = [each for each in self.versions if each.is_holding]
        return min(
            (max(self.newest - each.age - step / 2, each.revised_until) for each in held), default=math.inf
        )

    def estimates(self, time, values):
        """The value to learn, and the one that stood for it at first."""
        value, first = values[-1], values[0]
        for version, each in enumerate(self.versions):
            if each.revised_share > 0.3:
                first = each.corrected(first)
                value = (
                    each.corrected(value)
                    if version >= len(values) - 1 and time > each.judged_until
                    else value
                )
        is_told = len(values) > 1 and self.versions[0].revised_share > 0.3 and not self.hold
        return value, first if is_told else value

    def note_revision(self, time, values, forecast, cadence):
        if len(values) <= 4:
            self.versions[len(values) - 2].note_revision(time, self.newest, *values[-2:], forecast, cadence)

    def note_reading(self, time, step, standing):
        self.stragglers = self.stragglers + 1 if time < self.newest else 0
        if self.stragglers in (0, 3):
            self.newest, self.stragglers = time, 0
        for version, each in enumerate(self.versions):
            if each.judged_until is not None:
                each.judge_aged(self.newest, step, standing(version))


class Revisions:
    def __init__(self, on_hold):
        self.on_hold = on_hold
        self.revised_until = self.age = self.batch_age = self.batch_weight = self.judged = self.level = 0
        self.is_batch_open = self.has_held = False
        self.lapse()

    def lapse(self):
        self.judged_until, self.is_holding = None, False
        self.stood = self.revised_share = self.useless_share = self.bias = self.error = self.mean_error = 0

    def corrected(self, reading):
        return reading * (1 + self.bias) if abs(self.bias) * self.level > self.error / 4 else reading

    def judge(self, first, final, forecast):
        self.judged += 1
        rate, is_revised, error = max(1 / 720, 1 / (self.judged + 12)), first != final, final - forecast
        error = _clip(error - self.mean_error, 4 * (3 * self.error) or math.inf)
        self.mean_error += 1 / 60 * error
        size_rate = 1 / 24 if self.error else 1
        self.error += size_rate * (abs(error) - self.error)
        self.level += size_rate * (abs(first) - self.level)
        if size := max(abs(first), self.level):
            change = _clip(final - first * (1 + self.bias), 3 * self.error) / size * (first / size)
            self.bias = _clip(self.bias + max(1 / 60, rate) * change, 1)
        is_useless = is_revised and (
            first in (0, forecast) or abs(final - self.corrected(first)) > 3 * self.error
        )
        if is_revised:
            rate = min(rate, 0.18 - self.batch_weight)
            self.batch_weight += rate
        self.revised_share += rate * (is_revised - self.revised_share)
        self.useless_share += rate * (is_useless - self.useless_share)
        self.stood = 0 if is_revised else self.stood + 1
        was_holding, self.is_holding = (
            self.is_holding,
            self.useless_share > (0.07 if self.is_holding else 0.2),
        )
        self.has_held |= self.is_holding
        if self.is_holding and not was_holding:
            self.on_hold()

    def note_revision(self, time, newest, first, final, forecast, cadence):
        age, step = max(newest - time, 0), cadence.spacing
        if self.judged_until is None:
            earlier = time - min(cadence.times, default=math.inf)
            self.judged_until, self.age, self.batch_age = time, age, age
            self.judged = (
                min(earlier / step if step else math.inf, 720) if earlier > 0 and not self.has_held else 0
            )
        if not self.is_batch_open:
            self.age += 0.02 * (self.batch_age - self.age)
            self.is_batch_open, self.batch_weight, self.batch_age = True, 0, 0
        if age > self.batch_age:
            self.batch_age = min(age, 2 * self.age + step)
            self.age = max(self.age, self.batch_age)
        if self.age <= 2 * age:
            self.revised_until = min(time, newest)
        self.judge(first, final, forecast)

    def judge_aged(self, newest, step, standing):
        start, until, self.is_batch_open = self.judged_until, newest - self.age - step / 2, False
        self.judged_until = until if until > start else min(start, newest)
        for stood, (actual, forecast) in sorted(standing.items()):
            if start <= stood < until and actual != 0:
                self.judge(actual, actual, forecast)
        if until > start and self.stood >= 24:
            self.lapse()
