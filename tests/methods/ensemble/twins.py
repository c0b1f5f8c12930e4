"""The combiners again in plain NumPy, for a series whose outcomes come before its next forecast."""

from collections import defaultdict
from itertools import combinations

import numpy as np

BLOCK = 12
KNOTS = np.array([0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975, 0.99])


class Mean:
    """A plain mean that turns exponential once it holds `memory` values."""

    def __init__(self, memory, prior=0):
        self.value, self.count, self.memory, self.prior = 0.0, 0, memory, prior

    def add(self, value):
        self.count += 1
        self.value += (value - self.value) / min(self.count + self.prior, self.memory)


def tamed(value, usual):
    return np.clip(value, -10 * usual, 10 * usual) if usual else value


class RivalsTwin:
    """`inputs` map names to values, the forecast first under "". No rival may be in the wrong unit."""

    def __init__(self):
        self.size, self.unit, self.handicap = Mean(5 * BLOCK), Mean(5 * BLOCK), Mean(30 * BLOCK)
        self.carried, self.carrier = Mean(40 * BLOCK), Mean(40 * BLOCK)
        self.gaps, self.squares, self.distances = (defaultdict(lambda: Mean(40 * BLOCK)) for _ in range(3))
        self.biases, self.latest = defaultdict(lambda: Mean(30, prior=2)), {}

    def weights(self, names):
        """The weights, and the squared surprise that they give."""
        square, distance, count = (
            np.array([[getattr(means[one, other], field) for other in names] for one in names])
            for means, field in ((self.squares, "value"), (self.distances, "value"), (self.squares, "count"))
        )
        blocks, best = np.minimum(count / BLOCK, 40), 0
        for one in range(len(names)):
            best = one if square[one, best] < square[best, one] else best
        ridge = square[best, 0] * (0.05 + 3 / (3 + blocks[:, 0])) + 0.5 * distance[:, 0] / blocks[:, 0]
        with np.errstate(invalid="ignore", divide="ignore"):
            ratio = square[best] / square[:, best]
            excess = (square[:, best] - square[best]) * np.sqrt(ratio * (1 - ratio))
            toll = np.where(excess > 0, excess * (0.2 + 2 / np.sqrt(blocks[:, best])), 0)
        weights = np.eye(len(names))[best]
        for one, other in list(combinations(range(len(names)), 2)) * 4:
            if count[one, other]:
                gradient = toll + 2 * ridge * weights - distance @ weights
                slope = square[one, other] - square[other, one] + gradient[one] - gradient[other]
                step = slope / (2 * (distance[one, other] + ridge[one] + ridge[other]))
                weights[[one, other]] += np.clip(step, -weights[other], weights[one]) * np.array([-1, 1])
        return dict(zip(names, weights, strict=True)), weights @ (square - distance / 2) @ weights

    def step(self, inputs, actual, hour):
        """The combined forecast and the spread, and then the outcome is learned."""
        weights, combined, handicap = {"": 1.0}, inputs[""], 0.0
        if self.latest:
            weights, square = self.weights([name for name in inputs if name in self.latest])
            full, full_square = self.weights(list(self.latest))
            combined = sum(weight * inputs[name] for name, weight in weights.items())
            if len(weights) < len(full):
                combined += sum(
                    (weights.get(name, 0) - full[name]) * self.biases[name, hour].value for name in full
                )
                handicap = max(np.log(square / full_square) / 2, 0)
        excess = handicap - self.handicap.value
        spread = np.exp(excess) if abs(excess) > 0.03 else 1.0
        latest = sum(weight * self.latest.get(name, 0) for name, weight in weights.items())
        combined += self.carry() * latest * max(1 - 1 / spread, 0)
        self.handicap.add(handicap)
        self._learn(inputs, weights, actual, hour)
        return combined, spread

    def carry(self):
        return np.clip(self.carried.value / self.carrier.value, 0, 1) if self.carrier.value else 0

    def _learn(self, inputs, weights, actual, hour):
        self.size.add(abs(tamed(actual - inputs[""], self.size.value)))
        carry = self.carry()
        before = {name: self.latest.get(name, 0) for name in inputs}
        for name, value in inputs.items():
            usual = self.size.value + self.gaps[name].value
            error = tamed(actual - value, usual)
            self.latest[name] = error - self.biases[name, hour].value
            self.biases[name, hour].add(error)
            self.gaps[name].add(abs(tamed(value - inputs[""], usual)))
        now, then = (
            sum(weights[name] * errors[name] for name in weights) for errors in (self.latest, before)
        )
        self.carried.add(now * then / (self.size.value + abs(then)) ** 2)
        self.carrier.add(then**2 / (self.size.value + abs(then)) ** 2)
        surprises = {name: self.latest[name] - carry * before[name] for name in inputs}
        self.unit.add(abs(surprises[""]))
        combined = sum(weights[name] * surprises[name] for name in weights)
        apart = np.mean([abs(surprise - combined) for surprise in surprises.values()])
        unit = self.unit.value + (abs(combined) + apart) / 2
        for one in inputs:
            for other in inputs:
                self.squares[one, other].add((surprises[one] / unit) ** 2)
                self.distances[one, other].add(((surprises[one] - surprises[other]) / unit) ** 2)


def logit(probability):
    return np.log(probability / (1 - probability))


def along(x, xs, ys):
    """Linear interpolation that goes on past both ends."""
    slopes = np.diff(ys) / np.diff(xs)
    return (
        np.interp(x, xs, ys) + np.minimum(x - xs[0], 0) * slopes[0] + np.maximum(x - xs[-1], 0) * slopes[-1]
    )


class QuantilesTwin:
    """With exact order statistics, where the method has a histogram. No quantiles may be tied."""

    def __init__(self):
        self.scores, self.losses, self.log_width = [], Mean(1000), 0.0
        self.shares = np.array([(center, shape) for center in (0, 0.5, 1) for shape in np.linspace(0, 1, 5)])

    def step(self, probabilities, values, method, actual):
        """The blend at `KNOTS`, given the method's there, and then the outcome is learned."""
        model, count = along(logit(KNOTS), logit(probabilities), np.sort(values)), len(self.scores)
        logits, evidence, (center_share, shape_share) = logit(KNOTS), min(count, 1000), (0.5, 0.5)
        if count:
            inner = KNOTS.clip(1 / (count + 1), count / (count + 1))
            seen = np.sort(self.scores)[(inner * (count + 1) + 0.5).astype(int) - 1]
            logits = logits + evidence / (evidence + 50) * (seen - logit(inner))
            weights = np.exp(-0.3 * evidence * (self.losses.value / self.losses.value.min() - 1))
            center_share, shape_share = weights @ self.shares / weights.sum()
        calibrated = along(logits, logit(KNOTS), model - model[5])

        def blend(center_share, shape_share, width=1.0):
            distances = (1 - shape_share) * (method - method[5]) + shape_share * calibrated
            return method[5] + center_share * (model[5] - method[5]) + width * distances

        def loss(*shares):
            lower, upper = blend(*shares)[1:4], blend(*shares)[9:6:-1]
            return np.sum(upper - lower + np.abs(actual - np.clip(actual, lower, upper)) / KNOTS[1:4])

        sent = blend(
            center_share, shape_share, np.exp(self.log_width * min(1, 4 * max(center_share, shape_share)))
        )
        error = actual - method[5] - center_share * (model[5] - method[5])
        self.scores.append(along(error, model - model[5], logit(KNOTS)))
        self.log_width += 0.01 * np.sum(((actual < sent[1:4]) | (actual > sent[9:6:-1])) - 2 * KNOTS[1:4])
        unit = max(blend(0.5, 0.5)[8] - blend(0.5, 0.5)[2], loss(0.5, 0.5) / 60)
        self.losses.add(np.array([loss(*shares) for shares in self.shares]) / unit)
        return sent
