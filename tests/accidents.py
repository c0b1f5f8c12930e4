"""Hourly feeds with accidents, judged at level 90 against the true, final actuals."""

from dataclasses import dataclass, field, replace

import numpy as np

import streamcp

DAY = 24
ONSET = 100 * DAY


def moment(hour):
    return str(np.datetime64("2024-01-01T00:00") + np.timedelta64(round(60 * hour), "m"))


def days(first, last):
    """The hours from the `first` day after the onset up to the `last`."""
    return np.arange(ONSET + first * DAY, ONSET + last * DAY)


@dataclass
class Feed:
    forecast: np.ndarray
    actual: np.ndarray
    day_ahead: bool
    readings: list  # Each is a delay in hours, and a value for each hour or NaN for none.
    clock_error: np.ndarray
    first_hour: int = 0
    drafts: dict = field(default_factory=dict)
    extra: list = field(default_factory=list)  # Arrival hours and events.

    @classmethod
    def clean(cls, day_ahead, length=220, seed=1):
        draw, hours = np.random.default_rng(seed), np.arange(length * DAY)
        drift = np.convolve(draw.normal(0, 6, len(hours)), 0.9 ** np.arange(80))[: len(hours)]
        forecast = 900 - 250 * np.cos(2 * np.pi * hours / DAY) + draw.normal(0, 25, length).repeat(DAY)
        actual = forecast + drift + draw.normal(0, 8, len(hours))
        return cls(forecast, actual, day_ahead, [(0, actual)], np.zeros(len(hours)))

    def read(self, *readings):
        return replace(self, readings=list(readings))

    def mapped(self, change):
        actual = change(self.actual)
        return replace(self, forecast=change(self.forecast), actual=actual, readings=[(0, actual)])

    def scaled(self, hours, factor):
        """The actuals, with those of some hours wrong by a factor."""
        return np.where(np.isin(np.arange(len(self.actual)), hours), factor * self.actual, self.actual)

    def only(self, hours):
        return np.where(np.isin(np.arange(len(self.actual)), hours), self.actual, np.nan)

    def forecast_event(self, hour):
        made, error = hour - hour % DAY - 14 if self.day_ahead else hour - 0.5, self.clock_error[hour]
        issued = {"issued": moment(made + error)} if self.day_ahead else {}
        return made + 0.2, {"time": moment(hour + error), **issued, "forecast": float(self.forecast[hour])}

    def events(self):
        """Each true forecast has its hour as `id`."""
        arrivals = list(self.extra)
        for hour in range(self.first_hour, len(self.actual)):
            made, event = self.forecast_event(hour)
            if hour in self.drafts:
                arrivals.append((made - 0.1, event | {"forecast": self.drafts[hour]}))
            arrivals.append((made, event | {"id": hour}))
            arrivals += [
                (hour + delay, {"time": event["time"], "actual": float(values[hour])})
                for delay, values in self.readings
                if not np.isnan(values[hour])
            ]
        return [event for _, event in sorted(arrivals, key=lambda arrival: arrival[0])]

    def play(self, method=None):
        engine, count = streamcp.Engine(method), len(self.actual)
        played = Played(engine, self.actual, np.full((2, count), np.nan), np.full(count, "", object))
        for record in engine.feed(self.events()).records:
            if "id" in record:
                played.bounds[:, record["id"]] = record["lower_90"], record["upper_90"]
                played.status[record["id"]] = record["status"]
        return played


@dataclass
class Played:
    engine: streamcp.Engine
    actual: np.ndarray
    bounds: np.ndarray
    status: np.ndarray

    def excess(self, hours):
        lower, upper = self.bounds[:, hours]
        return np.maximum(np.maximum(lower - self.actual[hours], self.actual[hours] - upper), 0)

    def coverage(self, hours):
        return np.mean(self.excess(hours) == 0)

    def winkler(self, hours):
        return np.mean(np.diff(self.bounds[:, hours], axis=0) + 20 * self.excess(hours))
