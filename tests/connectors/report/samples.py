"""Histories for the report's tests, and a reader of its page."""

import base64
import gzip
import json
from datetime import datetime, timedelta
from html.parser import HTMLParser

import numpy as np
import polars as pl

from streamcp_connectors.report.page import render

START = datetime(2024, 3, 4)  # A Monday.
HOSTILE = (
    "</script><script>window.hacked=1</script>",
    '"><img src=x onerror=window.hacked=1>',
    '<a href="x">a</a>',
    "<b>&amp;%{x}",
    "{{ 7 * 7 }} $x^2$ <!--",
)


def hourly(errors, series=None):
    errors = np.asarray(errors, float)
    hours = np.arange(len(errors))
    forecast = 100 + 20 * np.sin(hours * 2 * np.pi / 24)
    times = pl.datetime_range(START, START + timedelta(hours=len(errors) - 1), "1h", eager=True)
    frame = pl.DataFrame({"time": times, "forecast": forecast, "actual": forecast + errors})
    return frame if series is None else frame.with_columns(series=pl.lit(series))


def noise(count, seed=0):
    return np.random.default_rng(seed).standard_normal(count)


class Page(HTMLParser):
    """The text inside each element that has an id, the tags used, and the charts' data."""

    def __init__(self, result=None, raw=None):
        super().__init__()
        self.raw, self.tags, self._open, self._texts = raw or render(result), [], [], {}
        # Plotly's source has no place in these tests, and is slow to parse.
        self.feed(self.raw[: self.raw.index(b"<script>")].decode())
        self.data = json.loads(gzip.decompress(base64.b64decode(self["data"])))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag not in ("meta", "link", "input"):
            self._open.append(dict(attributes).get("id"))

    def handle_endtag(self, tag):
        self._open.pop()

    def handle_data(self, text):
        for name in filter(None, self._open):
            self._texts.setdefault(name, []).append(text)

    def exact(self, name):
        return "".join(self._texts.get(name, ()))

    def __getitem__(self, name):
        return " ".join(" ".join(self._texts.get(name, ())).split())

    def breakdown(self, by):
        return next(one for one in self.data["views"][0]["breakdowns"] if one["by"] == by)

    @property
    def lanes(self):
        return self.data["views"][0]["lanes"]
