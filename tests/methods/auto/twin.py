"""`auto` in plain NumPy: slow, with dictionaries for rings and sorting for windows. It shares only constants.

It covers an hourly, dated series with one forecast a time, and leaves out groups, `x`, point masses,
excursions, holidays, new units, stale series and where outcomes can lie. To try an idea, edit it or
`tuning.py` and run

    python -m tests.methods.auto.twin FILE.parquet      with `time`, `issued`, `forecast` and `actual`
"""

import sys
from collections import defaultdict
from types import SimpleNamespace as Record

import numpy as np
import polars as pl

from streamcp.ledger.step import FIRST_VOTES
from streamcp.methods.auto import tuning as T
from streamcp.methods.auto.grid import PROBABILITIES, SIDES, TAILS

NAN, DAY, WEEK = np.nan, 24, 168
CYCLES = ("day", "day_type", "week")
LOSS_WEIGHTS = np.gradient(np.log(TAILS[:16])) * (TAILS[:16] >= 0.01)
LOSS_WEIGHTS = np.r_[LOSS_WEIGHTS, LOSS_WEIGHTS[::-1]] / LOSS_WEIGHTS.sum()
STEP_SIZES = 1 / np.sqrt(np.maximum(TAILS, 0.005))


def clip(value, limit):
    return np.clip(value, -limit, limit)


def rounded(values, bits):
    """To this many significant bits."""
    mantissa, exponent = np.frexp(values)
    return np.round(mantissa * 2**bits) * 2.0 ** (exponent - bits)


class Averages(defaultdict):
    """Named numbers that start at zero."""

    def __init__(self):
        super().__init__(float)

    __getattr__, __setattr__ = defaultdict.__getitem__, defaultdict.__setitem__

    def move(self, name, value, rate):
        self[name] += rate * (value - self[name])


class Ridge:
    """Recursive least squares. Every eighth row, old rows fade and one feature's penalty is fed back."""

    def __init__(self, prior, start=0.0):
        self.prior, self.covariance, self.coefficients = prior, prior * np.eye(32), np.zeros(32) + start
        self.rows = self.usual_leverage = 0

    def _add(self, x, error, weight):
        self.direction = self.covariance @ x
        leverage = weight * x @ self.direction
        self.coefficients = self.coefficients + weight / (1 + leverage) * error * self.direction
        self.covariance = self.covariance - weight / (1 + leverage) * np.outer(self.direction, self.direction)
        return leverage

    def learn(self, x, error, weight, forgetting):
        self.rows += 1
        if self.rows % 8 == 0:
            feature, before = self.rows // 8 % 32, self.coefficients
            self._add(np.eye(32)[feature], -before[feature], 32 * 8 * forgetting / self.prior)
            self.covariance /= 1 - 8 * forgetting
            error -= (self.coefficients - before) @ x
        leverage = self._add(x, error, weight)
        self.usual_leverage += max(0.01, 1 / self.rows) * (min(leverage, 1) - self.usual_leverage)
        self.step = self.direction * weight / (leverage + 2 * self.usual_leverage + 1e-30)


class History:
    def __init__(self):
        self.now, self.profiles = Averages(), defaultdict(Averages)
        self.forecasts, self.residuals, self.expected = (defaultdict(lambda: NAN) for _ in range(3))

    def height(self, forecast):
        spread = self.now.level_spread
        return clip((forecast - self.now.level) / spread, T.MAX_HEIGHT) if spread > 0 else 0.0

    def level_bin(self, forecast):
        return int(np.clip(int(T.BINS_PER_DEVIATION * self.height(forecast) + 8), 0, 15))

    def at(self, time, level_bin):
        keys = ("day", time % DAY), (is_weekend(time), time % DAY), ("week", time % WEEK), ("bin", level_bin)
        return [self.profiles[key] for key in keys]

    def seasonal(self, time, forecast):
        """By time of day, of workday or weekend, and of week. An empty profile borrows the one before."""
        values = [forecast]
        for profile in self.at(time, 0)[:3]:
            values.append(profile.actual if profile.visits else values[-1])
        return values[1:]

    def learn(self, time, forecast, actual, unit, shift):
        now = self.now
        residual = clip(actual - forecast, T.WINSOR_LIMIT * max(unit, now.residual_size) + abs(shift))
        if abs(forecast - now.level) > abs(actual - now.level):
            forecast = actual - residual
        actual = forecast + residual
        is_outlier = abs(forecast - now.level) > T.OUTLYING_LEVEL * (now.level_spread + unit)
        now.outliers = now.outliers + 1 if is_outlier else 0
        if 0 < now.outliers < T.CONFIRMING_RUN:
            return
        profiles, seasonal = self.at(time, self.level_bin(forecast)), self.seasonal(time, forecast)
        self.forecasts[time], self.residuals[time], self.expected[time] = forecast, residual, seasonal[2]
        before = self.forecasts[time - 1] + self.residuals[time - 1]
        now.move("residual_change", abs(residual - now.residual), T.RECENT_RATE)
        now.update(time=time, actual=actual, residual=residual, rise=actual - before, count=now.count + 1)
        now.earlier_anomaly = before - self.expected[time - 1]
        now.by_level = residual / (abs(forecast) + unit)
        now.by_season = residual / (T.ERROR_BASE + profiles[0].error)
        now.anomalies = [clip((actual - value) / (abs(value) + 2 * unit), 1) for value in seasonal]
        anomaly = actual - seasonal[2]
        for name, value in (("residual", residual), ("anomaly", anomaly), ("expected", seasonal[2])):
            now.move(f"{name}_mean", value, T.RECENT_RATE)
            now.move(f"{name}_size", abs(value), T.RECENT_RATE)
        if np.isfinite(change := (forecast - self.forecasts[time - 1]) / unit):
            now.move("timing_cross", change * residual / unit, T.TIMING_RATE)
            now.move("timing_square", change**2, T.TIMING_RATE)
        now.move("bias", residual, max(T.PROFILE_RATE / WEEK, 1 / now.count))
        now.move("level", forecast, max(T.LEVEL_RATE, 1 / now.count))
        now.move("level_spread", abs(forecast - now.level), max(T.LEVEL_RATE, 1 / now.count))
        actual_rates = T.PROFILE_RATE, T.DAY_TYPE_RATE, T.PROFILE_RATE, 0
        rates = T.PROFILE_RATE, T.PROFILE_RATE, T.PROFILE_RATE, T.BIN_RATE
        for profile, actual_rate, rate in zip(profiles, actual_rates, rates, strict=True):
            profile.visits += 1
            profile.move("actual", actual, max(actual_rate, 1 / profile.visits))
            profile.move("residual", residual, max(rate, 1 / profile.visits))


def is_weekend(time):
    return (time // DAY + 3) % 7 >= 5


def lags(history, time):
    gap = max(abs(time - int(history.now.time)), 1)
    day_ago, week_ago = (time + (-gap // cycle) * cycle for cycle in (DAY, WEEK))
    return gap, np.exp((1 - gap) / T.FADE_STEPS), day_ago, week_ago


def location_features(history, time, forecast, unit, bias):
    now, forecasts, residuals = history.now, history.forecasts, history.residuals
    _, fade, ago, week_ago = lags(history, time)
    profiles, seasonal = history.at(time, history.level_bin(forecast)), history.seasonal(time, forecast)
    change = forecast - forecasts[time - 1]
    features = {
        "intercept": unit,
        "lead_bias": bias,
        "last_residual": fade * now.residual,
        "last_residual_clipped": clip(fade * now.residual, unit),
        "recent_residual": now.residual_mean,
        "last_residual_by_level": fade * now.by_level * (abs(forecast) + unit),
        "last_residual_by_season": fade * now.by_season * (T.ERROR_BASE + profiles[0].error),
        "revision": forecast - forecasts[time],
        "residual_day_ago": residuals[ago],
        "residual_after_day_ago": residuals[min(ago + 1, now.time)],
        "residual_week_ago": residuals[week_ago],
        **{f"{name}_residual": p.residual for name, p in zip((*CYCLES, "level"), profiles, strict=True)},
        "change": change,
        "previous_change": forecasts[time - 1] - forecasts[time - 2],
        "timing_error": change * clip(now.timing_cross / (now.timing_square + T.TIMING_RIDGE), 1),
        "change_after_day_ago": forecasts[ago + 1] - forecasts[ago],
        "change_day_ago": forecasts[ago] - forecasts[ago - 1],
        "to_last_actual": now.actual - forecast,
        "last_rise": fade * now.rise,
        **{f"to_{name}_profile": value - forecast for name, value in zip(CYCLES, seasonal, strict=True)},
        "previous_to_week_profile": history.expected[time - 1] - forecasts[time - 1],
        **{
            f"{name}_anomaly": fade * share * (abs(value) + 2 * unit)
            for name, share, value in zip(CYCLES, now.anomalies, seasonal, strict=True)
        },
        "recent_anomaly": clip(now.anomaly_mean / (now.expected_size + unit), 1) * (abs(seasonal[2]) + unit),
        "earlier_anomaly": fade * now.earlier_anomaly,
        "anomaly_day_ago": forecasts[ago] + residuals[ago] - history.expected[ago],
    }
    return {name: clip(np.nan_to_num(value / unit), T.MAX_FEATURE) for name, value in features.items()}


def scale_features(history, errors, time, forecast, unit, shift):
    def size(value, floor):
        return 1.0 if np.isnan(value) else (abs(value / unit) + floor) / (1 + floor)

    def signed(value):
        return (1 + abs(np.nan_to_num(value))) ** np.sign(np.nan_to_num(value))

    now, (gap, fade, ago, _), height = history.now, lags(history, time), history.height(forecast)
    day, day_type, week, level = history.at(time, history.level_bin(forecast))
    by_day, by_day_type, by_week = np.array(history.seasonal(time, forecast)) - (forecast + shift * unit)
    change, floor = forecast - history.forecasts[time - 1], T.SIZE_FLOOR * unit
    return {
        "day_errors": T.ERROR_BASE + day.error,
        "level_errors": T.ERROR_BASE + level.error,
        **{
            name: T.ERROR_BASE + errors[name]
            for name in ("plain_fast", "medium", "slow", "fast", "plain_slow")
        },
        "revision_size": size(forecast - history.forecasts[time], T.MOVE_FLOOR),
        "day_type_errors": T.ERROR_BASE + day_type.error,
        "week_errors": 1 + week.error / T.DAMPING,
        "last_error": 1 + fade * errors.last / T.DAMPING,
        "residual_change": size(now.residual_change, T.SIZE_FLOOR),
        "anomaly_size": size(now.anomaly_size, T.SIZE_FLOOR),
        "gap": gap / (1 + errors.gap),
        "magnitude": (abs(forecast + shift * unit) + floor) / (abs(now.level) + now.level_spread + floor),
        "height": signed(height),
        "height_size": 1 + abs(height) / 2,
        "change_size": size(change, T.MOVE_FLOOR),
        "change": signed(change / unit / 2),
        "change_since_day_ago": size(forecast - history.forecasts[ago], T.MOVE_FLOOR),
        "shift_size": size(shift * unit, T.MOVE_FLOOR),
        "shift": signed(shift),
        "from_day_type_profile": size(by_day_type, T.MOVE_FLOOR),
        "from_week_profile": size(by_week, T.MOVE_FLOOR),
        "from_day_profile": size(by_day, T.MOVE_FLOOR),
        "below_day_profile": signed(by_day / unit / 2),
        "signed_errors": signed(errors.signed),
        "residual_size": size(now.residual_size, T.SIZE_FLOOR),
        "intercept": np.e,
    }


def rough_log(values):
    mantissa, exponent = np.frexp(np.clip(values, 1 / T.MAX_FEATURE, T.MAX_FEATURE))
    part = 2 * mantissa - 1
    return (exponent - 1 + part + 0.3466 * part * (1 - part)) * np.log(2)


def starting_values(names, prefix):
    return np.array([getattr(T, f"{prefix}_{name.upper()}", 0.0) for name in names])


class Model:
    """The center and the scale."""

    def __init__(self):
        self.history, self.location, self.times = None, None, 0
        self.group, self.errors, self.leads = Averages(), Averages(), defaultdict(Averages)
        self.slopes, self.interactions = Averages(), defaultdict(float)

    def unit(self, lead):
        return self.group.unit * (1 + self.leads[lead].excess)

    def shrinkage(self, term):
        start = 1.0 if term == "scale" else T.START_SHIFT_SLOPE
        cross, square = self.slopes[term, "cross"], self.slopes[term, "square"]
        slope = (cross + start * T.SHRINKAGE_PRIOR) / (square + T.SHRINKAGE_PRIOR)
        return self.group.is_fitted * np.clip(slope, 0, 1)

    def open_regressions(self):
        self.location = Ridge(T.LOCATION_PRIOR, starting_values(self.names, "FIRST"))
        self.scale, self.interactions = Ridge(T.SCALE_PRIOR), defaultdict(float)

    def predict(self, time, lead, forecast):
        history, lead = self.history, lead if self.times >= FIRST_VOTES else T.UNKNOWN_LEAD
        known = [key for key, other in self.leads.items() if other.count and key != T.UNKNOWN_LEAD]
        if not self.leads[lead].count and known:
            nearest = min((key for key in known if key > lead), default=max(known))
            growth = np.sqrt(max(lead / max(nearest, 1), 1))
            for name in ("excess", "raw_excess"):
                self.leads[lead][name] = (1 + self.leads[nearest][name]) * growth - 1
        unit = self.unit(lead)
        made = Record(time=time, lead=lead, forecast=forecast, center=forecast, unit=unit, scale=unit)
        made.times, made.is_cold = self.times, self.group.count < T.SCALED_AFTER
        made.is_modelled = bool(history and min(self.group.count, history.now.count) >= T.MODELLED_AFTER)
        made.pattern = made.bias = made.earned = made.is_strange = 0.0
        if history and history.now.count:
            day, _, week, level = history.at(time, history.level_bin(forecast))
            made.pattern, made.bias = week.residual - history.now.bias, self.group.bias
            usual = T.STRANGE * (history.now.level_spread + self.group.raw_unit)
            made.is_strange = abs(forecast - history.now.level) > usual
            made.most = max(T.WINSOR_LIMIT * self.group.raw_unit, abs(forecast - history.now.level))
            made.earned = self.group.raw_unit * (1 + min(day.error, level.error))
        if made.is_modelled:
            self._regress(made)
        if history:
            history.forecasts[time], history.expected[time] = forecast, history.seasonal(time, forecast)[2]
        return made

    def _regress(self, made):
        history, lead, hour = self.history, self.leads[made.lead], made.time % DAY
        named = location_features(history, made.time, made.forecast, made.unit, lead.bias)
        self.names, made.x = list(named), np.array(list(named.values()))
        if not self.location:
            self.open_regressions()
        made.bin, made.gap = history.level_bin(made.forecast), lags(history, made.time)[0]
        part, band = (hour // 6, is_weekend(made.time)), np.clip((made.bin - 4) // 2, 0, 3)
        made.subsets = ("hour", hour), ("part", part), ("band", band), ("lead", made.lead)
        variance = made.x @ self.location.covariance @ made.x
        made.discount = 1 / (1 + T.LEVERAGE_DISCOUNT * variance**2 / (1 + variance))
        made.terms = {"shift": made.discount * self.location.coefficients @ made.x}
        made.terms["interaction"] = made.discount * self._interaction(made)
        shift = sum(self.shrinkage(term) * value for term, value in made.terms.items())
        made.x = rounded(made.x, 8)

        named = scale_features(history, self.errors, made.time, made.forecast, made.unit, shift)
        usual = self.location.usual_leverage + T.LEVERAGE_FLOOR
        named["leverage"] = (1 + (variance + T.LEVERAGE_FLOOR) / usual) / 2
        named.update(lead_errors=T.ERROR_BASE + lead.recent, lead_size=1 + lead.excess)
        logs = rough_log(list(named.values()))
        made.z, made.start = np.round(clip(logs, 6.35) * 20) / 20, starting_values(named, "START") @ logs
        made.terms["scale"] = made.start + self.scale.coefficients @ made.z
        made.center += shift * made.unit
        made.scale *= np.exp(clip(self.shrinkage("scale") * made.terms["scale"], T.MAX_LOG_SCALE))

    def _interaction(self, made):
        return sum(np.sum(self.interactions[subset] * made.x) for subset in made.subsets)

    def learn(self, made, actual):
        """Returns whether the residuals have changed size."""
        group, lead, shift = self.group, self.leads[made.lead], made.center - made.forecast
        self.times += 1
        if self.times == T.HISTORY_AFTER:
            self.history = History()
        limit = T.WINSOR_LIMIT * self.unit(made.lead) * max(1, group.recent)
        error = clip(actual - made.center, limit or np.inf)
        if made.is_modelled:
            if made.times >= group.changed_at:
                self._fit(made, shift / made.unit, error / made.unit)
            self._note_error(made, error / self.unit(made.lead))
        self._note_size(made.lead, error, error + shift)
        has_changed = self._watch_size(error, error + shift)
        score = clip(error / (made.scale if made.is_modelled else self.unit(made.lead)), T.CORRELATION_CLIP)
        before, keep = group.last_score, 1 - T.CORRELATION_RATE
        group.lag_cross, group.last_score = keep * group.lag_cross + score * before, score
        group.lag_square = keep * group.lag_square + (score**2 + before**2) / 2
        correlation = np.clip(group.lag_cross / (group.lag_square + 1), 0, T.MAX_CORRELATION)
        group.pace = np.sqrt((1 - correlation) / (1 + correlation))
        if self.history:
            self.history.learn(made.time, made.forecast, actual, self.unit(made.lead), shift)
        if made.is_cold:
            made.scale = group.unit * (1 + lead.excess)
        return has_changed

    def _fit(self, made, shift, error):
        def weight(missed):
            return 1 / np.hypot(floored, missed / T.HUBER)

        def surprise(size):
            return min((abs(error) + T.SCALE_FLOOR) / size, T.MAX_SCALE_SCORE) - 1

        scale, gap, location = made.scale / made.unit, 1 + self.errors.gap, self.location
        floored, missed = max(scale, T.LEAST_WEIGHT_SCALE), shift + error - location.coefficients @ made.x
        left, worth = missed - self._interaction(made), gap**-0.25
        location.learn(
            made.x, missed, worth * weight(missed) * made.discount**2, worth * T.LOCATION_FORGETTING
        )
        broad = T.BROAD_STEP / np.sqrt(gap), T.BROAD_DECAY
        steps = (T.HOUR_STEP, T.HOUR_DECAY), broad, broad, (T.LEAD_STEP / gap, T.HOUR_DECAY)
        beside = [(("hour", (made.time + by) % DAY), (T.HOUR_STEP / 2, 0)) for by in (-1, 1)]
        for subset, (step, decay) in [*zip(made.subsets, steps, strict=True), *beside]:
            self.interactions[subset] = (1 - decay) * self.interactions[subset] + step * left * location.step

        now = np.exp(clip(made.start + self.scale.coefficients @ made.z, T.MAX_LOG_SCALE))
        row_weight = np.sqrt(min(scale, T.WINSOR_LIMIT))
        self.scale.learn(made.z, surprise(now), row_weight, T.SCALE_FORGETTING / np.sqrt(gap))

        self.group.is_fitted, keep = 1, 1 - T.SHRINKAGE_RATE * self.group.pace
        for term, value in made.terms.items():
            rest, share = (surprise(floored), min(floored, 1)) if term == "scale" else (error, weight(error))
            happened = rest + self.shrinkage(term) * value
            self.slopes[term, "cross"] = keep * self.slopes[term, "cross"] + share * value * happened
            self.slopes[term, "square"] = keep * self.slopes[term, "square"] + share * value**2

    def _note_error(self, made, error):
        errors, size, (day, day_type, week, level) = (
            self.errors,
            abs(error),
            self.history.at(made.time, made.bin),
        )
        usual = T.ERROR_BASE + day.error
        for name, rate in (("fast", T.FAST_RATE), ("medium", T.MEDIUM_RATE), ("slow", T.SLOW_RATE)):
            errors.move(name, (size + T.ERROR_BASE - 1) / usual - 1, rate)
            errors.move(f"plain_{name}", size - 1, rate)
        errors.last, errors.count = size - 1, errors.count + 1
        errors.move("signed", error, T.RECENT_RATE)
        errors.move("gap", made.gap - 1, max(T.GAP_RATE, 1 / errors.count))
        size = min(size, T.WINSOR_LIMIT)
        for profile, value, rate in (
            (week, min(size / usual, T.WINSOR_LIMIT), T.PROFILE_ERROR_RATE),
            (day, size, T.PROFILE_ERROR_RATE),
            (day_type, size, T.PROFILE_ERROR_RATE),
            (level, size, T.BIN_RATE),
        ):
            profile.seen += 1
            profile.move("error", value - 1, max(rate, 1 / (profile.seen + 1)))

    def _note_size(self, key, error, residual):
        group, lead = self.group, self.leads[key]
        group.count, lead.count = group.count + 1, lead.count + 1
        slow, young = max(T.RAW_UNIT_RATE, 1 / group.count), 1 / (lead.count + T.LEAD_PRIOR)
        group.move("unit", abs(error), max(T.UNIT_RATE * group.pace, 1 / group.count))
        group.move("raw_unit", abs(residual), slow)
        group.move("bias", residual, slow)
        group.move("recent", abs(error) / self.unit(key), T.MEDIUM_RATE)
        lead.move("recent", abs(error) / self.unit(key) - 1, T.MEDIUM_RATE)
        lead.move("excess", abs(error) / group.unit - 1, max(T.LEAD_SIZE_RATE, young))
        lead.move("raw_excess", abs(residual) / group.raw_unit - 1, max(T.LEAD_SIZE_RATE, young))
        lead.move("bias", residual, max(T.BIN_RATE, young))

    def _watch_size(self, error, residual):
        group, span = self.group, T.CHANGE_DAYS * DAY
        limit = 2 * max(group.usual_size, group.new_size) or np.inf
        group.watched += 1
        group.move("new_error", min(abs(error), limit), 1 / min(span, group.watched))
        group.move("new_size", min(abs(residual), limit), 1 / min(span, group.watched))
        memory = min(T.CHANGE_AFTER_DAYS * DAY, group.watched) if group.watched > span else 1
        group.move("usual_size", group.new_size, 1 / memory)
        ratio = group.new_size / group.usual_size
        if max(ratio, 1 / ratio) <= T.CHANGE_RATIO or group.watched <= T.CHANGE_AFTER_DAYS * DAY:
            return False
        group.watched, group.usual_size, group.changed_at, self.slopes = 0, 0.0, self.times, Averages()
        group.count = min(group.count, int(T.CHANGE_COUNT * span))
        for key, lead in self.leads.items():
            lead.count, self.interactions["lead", key] = min(lead.count, T.CONFIRMING_RUN), 0.0
        if group.new_error > T.CHANGE_USELESS * group.new_size:
            self.open_regressions()
            for profile in self.history.profiles.values():
                profile.residual, profile.seen = 0.0, min(profile.seen, 1)
        else:
            self.location.covariance = T.CHANGE_PRIOR * np.eye(32)
        return True


def binned(values):
    """Sorted, with the values of each bin spread evenly over it. There are 32 bins a doubling."""
    values = np.sort(values)
    mantissa, exponent = np.frexp(np.abs(values) + 1 / 64)
    inner, width = np.floor(mantissa * 64) / 64 * 2.0**exponent - 1 / 64, 2.0**exponent / 64
    lows = np.where(values > 0, inner, -inner - width) * (values != 0)
    first, last = np.searchsorted(lows, lows), np.searchsorted(lows, lows, "right")
    return lows + width * (values != 0) * (np.arange(len(values)) - first + 0.5) / (last - first)


def ranks(count, tails):
    return np.minimum(((count + 1) * tails + 1e-4).astype(int), count)


def pinball(knots, score):
    return LOSS_WEIGHTS @ np.maximum((score - knots) * PROBABILITIES, (score - knots) * (PROBABILITIES - 1))


def uncrossed(knots):
    return np.r_[np.minimum.accumulate(knots[15::-1])[::-1], np.maximum.accumulate(knots[16:])]


class Ceiling:
    def __init__(self):
        self.caps, self.count, self.gain, self.stake = np.zeros(32), 0, 0.0, 0.0

    def pull(self, made):
        """The knots as they are capped."""
        made.cap, trust = self.caps[25], np.clip(T.CAP_TRUST * self.gain / (self.stake + 1), 0, 1)
        made.cap_weight = trust * (made.is_modelled and made.forecast <= self.caps[-1])
        return made.knots - made.cap_weight * self.excess(made)

    def excess(self, made):
        caps = (self.caps + made.cap - self.caps[25] - made.center) / (made.scale or 1)
        return np.maximum(made.knots - np.maximum(caps, made.knots[16]), 0) * (PROBABILITIES > 0.5)

    def learn(self, made, actual, unit):
        if self.count < T.CAP_AFTER:
            self.caps = np.maximum(self.caps, actual) if self.count else np.full(32, actual)
            self.count += 1
            return
        excess, score = self.excess(made), (actual - made.center) / made.scale
        short = PROBABILITIES - (actual <= self.caps + made.cap - self.caps[25])
        step = unit * T.CAP_STEP * max(T.CAP_AFTER / self.count, T.CAP_LEAST)
        self.caps = uncrossed(self.caps + step * STEP_SIZES * short * (excess > 0))
        if LOSS_WEIGHTS @ excess > 0:
            gain = pinball(made.knots, score) - pinball(made.knots - excess, score)
            gain, keep = clip(gain * made.scale / unit, T.WINSOR_LIMIT), 1 - T.CAP_RATE
            self.gain, self.stake = keep * self.gain + gain, keep * self.stake + abs(gain)
            self.count += 1


def interval_score(lower, upper, value):
    return upper - lower + 20 * max(lower - value, value - upper, 0)


class Guard:
    def __init__(self):
        self.residuals, self.losses, self.held = [], np.zeros(2), np.ones(2)

    def radii(self, tails):
        sizes, first = np.sort(self.residuals[-T.RESIDUAL_WINDOW :]), self.residuals[0]
        return first * rounded(sizes[-np.maximum(ranks(len(sizes), 2 * tails), 1)] / first, 6)

    def send(self, made, wanted, is_former):
        made.size = 0
        if len(self.residuals) < 19:
            return wanted
        plain, offsets = made.factor * self.radii(TAILS), wanted - made.forecast
        largest, common = made.factor * self.radii(np.array([T.BURST_TAIL, T.BIAS_TAIL]))
        made.size = max(plain[6], min(T.EARNED * (abs(made.pattern) + made.earned * made.factor), largest))
        made.radius, made.bounds = plain[6] / made.size, clip(offsets[[6, 25]] / made.size, T.REACH)
        anchors = np.array([0, clip(made.bias, common), clip(made.bias, common) + made.pattern]) / made.size
        made.distances = np.array([made.bounds[0] - max(anchors), min(anchors) - made.bounds[1]])
        made.distances *= made.is_modelled
        if self.losses[0] > T.LOSING * self.losses[1]:
            return made.forecast + SIDES * plain
        offsets = clip(offsets, np.maximum(T.REACH * made.size * np.sqrt(np.maximum(0.05 / TAILS, 1)), plain))
        if is_former:
            plain = plain * min(made.most / plain[6], 1)
        far = T.FAR * self.held.min()
        doubt = 1 if made.is_strange else np.clip(made.distances.max() / far - 1, 0, 1)
        return made.forecast + offsets + doubt * SIDES * np.maximum(plain - SIDES * offsets, 0)

    def judge(self, made, actual):
        if made.size:
            error = clip((actual - made.forecast) / made.size, T.REACH)
            scores = interval_score(*made.bounds, error), interval_score(-made.radius, made.radius, error)
            self.losses += T.LOSS_RATE * (scores - self.losses)
            has_held = (made.distances > T.FAR * self.held) & (made.bounds[0] < error < made.bounds[1])
            self.held = np.maximum(self.held * (1 + T.FAR_STEP * has_held - T.FAR_DECAY), 1)


class Twin:
    """The model, and the calibration around it."""

    def __init__(self, window=4000, step=0.0005):
        self.model, self.state, self.window, self.step = Model(), Averages(), window, step
        self.scores, self.guard, self.ceiling = [], Guard(), Ceiling()
        self._start_again()

    def _start_again(self):
        state, count = self.state, len(self.guard.residuals)
        state.blocks, state.hedge_square, state.unread = min(state.blocks, T.CHANGE_BLOCKS), 0.0, -1
        state.former_until = count + min(count, T.RESIDUAL_WINDOW)
        self.drifts, self.slopes, self.offsets = np.zeros(32), np.zeros((32, 32)), defaultdict(float)

    def _read_windows(self):
        sides, state, count = np.where(TAILS == 0.5, -1, SIDES), self.state, len(self.scores[-self.window :])
        tails, state.unread = TAILS - sides * self.drifts, 0
        usual, rank = sides * np.log(1 / tails - 1) / np.log(4), ranks(count, tails)
        self.score_knots, self.split_knots = usual, usual * self.model.group.raw_unit
        if not count:
            return
        knots = binned(self.scores[-self.window :])[
            np.where(sides > 0, -np.maximum(rank, 1), np.maximum(rank, 1) - 1)
        ]
        knots = np.where(rank == 0, sides * np.maximum(sides * knots, sides * usual), knots)
        self.score_knots = knots + (usual - knots) * np.exp(-state.blocks / T.SHAPE_PRIOR)
        if len(self.guard.residuals) >= state.former_until:
            outer = np.minimum(tails, 1 - tails)
            sizes = np.minimum(self.guard.radii(outer), T.REACH * self.model.group.raw_unit / np.sqrt(outer))
            knots = sizes * np.where(tails < 0.5, sides, -sides)
            prior = T.RESIDUAL_PRIOR / (T.RESIDUAL_PRIOR + state.blocks)
            self.split_knots = knots + prior * (self.split_knots - knots)

    def _starting_weight(self):
        return T.LATE_WEIGHT + (T.PROMPT_WEIGHT - T.LATE_WEIGHT) / np.sqrt(max(self.state.wait, 1))

    def issue(self, time, lead, forecast):
        """Times are hours since 1970. The result's `quantiles` are those at `PROBABILITIES`."""
        made, state = self.model.predict(time, lead, forecast), self.state
        made.knots, made.apart, made.weight = np.zeros(32), np.zeros(32), T.UNMODELLED_WEIGHT
        made.has_knots, lead = state.outcomes >= T.FEEDBACK_AFTER, self.model.leads[made.lead]
        made.factor = 1 if lead.count else 1 + lead.raw_excess
        if state.unread < 0:
            self._read_windows()
        if made.scale > 0:
            knots, offsets = self.score_knots, 0.0
            if made.is_modelled:
                knots, offsets = knots + made.z @ self.slopes, self.offsets[time % DAY]
                made.weight = np.clip(self._starting_weight() + state.hedge, 0, 1)
                offsets = offsets * (T.OFFSET_BASE + (1 - T.OFFSET_BASE) * made.weight)
            made.apart = knots - (forecast + self.split_knots * made.factor - made.center) / made.scale
            knots = knots - (1 - made.weight) * made.apart
            knots += (knots - knots[16]) * T.YOUNG_WIDENING / (1 + state.blocks)
            made.knots, made.apart = uncrossed(knots + SIDES * offsets), rounded(made.apart, 8)
        wanted = made.center + made.scale * self.ceiling.pull(made)
        made.quantiles = self.guard.send(made, wanted, len(self.guard.residuals) < state.former_until)
        return made

    def learn(self, made, actual):
        model, state = self.model, self.state
        if model.learn(made, actual):
            self._start_again()
        state.move(
            "wait",
            min(model.times - made.times, T.MAX_GAP_RATIO * (1 + state.wait)),
            max(T.GAP_RATE, 1 / (len(self.guard.residuals) + 1)),
        )
        worth, score = 1 / max(state.wait, 1), (actual - made.center) / made.scale
        state.blocks += worth
        self.guard.judge(made, actual)
        self.guard.residuals.append(abs(actual - made.forecast))
        was_wild, state.was_wild = state.was_wild, abs(score) > T.WILD_SCORE
        if made.times < model.group.changed_at:
            if state.unread < 0:
                self._read_windows()
            return
        if made.has_knots:
            self._steer(made, actual, score, worth)
        state.outcomes += 1
        if not (was_wild and state.was_wild):
            self.scores.append(score)
        state.unread += state.unread >= 0
        if not 0 <= state.unread <= min(state.outcomes * T.UNREAD_SHARE, T.MOST_UNREAD):
            self._read_windows()

    def _steer(self, made, actual, score, worth):
        state, group, hour = self.state, self.model.group, made.time % DAY
        short = PROBABILITIES - (score < made.knots)
        inward = TAILS * (1 - T.LEAST_RATE + (1 - 2 * TAILS) * T.MOST_INWARD)
        self.drifts = SIDES * np.clip(
            SIDES * (self.drifts + self.step * short), -inward, TAILS * (1 - T.LEAST_RATE)
        )
        if not made.is_modelled:
            return

        change = short * STEP_SIZES
        outward = T.HOUR_TRACKER_STEP * change * SIDES * (1 - 2 * TAILS)
        self.offsets[hour] = np.clip(self.offsets[hour] + outward, -T.MAX_PULL, T.MAX_PUSH)
        steps = np.outer(self.model.scale.step, change * T.SLOPE_STEP * group.pace)
        self.slopes = self.slopes * (1 - T.SCALE_FORGETTING) + steps
        self.ceiling.learn(made, actual, group.unit)
        if group.changed_at and group.watched < T.CHANGE_DAYS * DAY:
            return

        split = made.knots - made.weight * made.apart
        advantage = pinball(split, score) - pinball(split + made.apart, score)
        gradient = (1 - T.WINNER_SHARE) * LOSS_WEIGHTS @ (short * made.apart) + T.WINNER_SHARE * advantage
        gradient = clip(gradient * made.scale / group.raw_unit, T.WINSOR_LIMIT)
        state.hedge_square += worth * (gradient**2 - T.HEDGE_FORGETTING * state.hedge_square)
        hedge = state.hedge + T.HEDGE_STEP * worth * gradient / np.sqrt(state.hedge_square + T.HEDGE_PRIOR)
        state.hedge = (
            np.clip(hedge + self._starting_weight(), -T.HEDGE_SLACK, 1 + T.HEDGE_SLACK)
            - self._starting_weight()
        )


def quantiles_of(rows, **settings):
    """A row of quantiles at `PROBABILITIES` for each row of a table in time order."""
    times, issued = (rows[name].dt.epoch("s").to_numpy() // 3600 for name in ("time", "issued"))
    twin, sent, learned = Twin(**settings), [], 0
    for time, cutoff, forecast in zip(times, issued, rows["forecast"], strict=True):
        while learned < len(sent) and times[learned] <= cutoff:
            if rows["actual"][learned] is not None:
                twin.learn(sent[learned], rows["actual"][learned])
            learned += 1
        sent.append(twin.issue(int(time), int(time - cutoff), forecast))
    return np.array([made.quantiles for made in sent])


if __name__ == "__main__":
    table = pl.read_parquet(sys.argv[1]).drop_nulls("actual")
    pairs = list(zip(quantiles_of(table), table["actual"], strict=True))[100:]
    print(f"mean pinball loss {np.mean([pinball(*pair) for pair in pairs]):.6g}")
