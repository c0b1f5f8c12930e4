"""Fills the cache of compiled code ahead of the first run, as when a container image is built."""

import pkgutil
from collections.abc import Iterable
from importlib import import_module

import numpy as np
import polars as pl

import streamcp
from streamcp.backtesting import backtest
from streamcp.jit.ahead import compile_module, start_python
from streamcp.jit.caching import is_cache_writable
from streamcp.jit.portable import family_environment
from streamcp.kernels.exact_sum import exact_sum
from streamcp.methods.registry import DEFAULT_METHOD, METHOD_NAMES, find_method


def fill_cache(methods: Iterable[str] = (DEFAULT_METHOD,)) -> None:
    """Compile all that these methods can need, for every processor of this one's family."""
    names = list(methods)
    for name in names:
        find_method(name)
    if not is_cache_writable():
        raise PermissionError("no cache folder can be written; name one in NUMBA_CACHE_DIR")
    # Numba fixes its target on import, so this takes another process.
    code = f"from streamcp.compiling import compile_all; compile_all({names!r})"
    if status := start_python(code, family_environment(), None).wait():
        raise ChildProcessError(f"compiling ended with status {status}")


def compile_all(methods: Iterable[str]) -> None:
    """All that serving, saving, loading and backtesting with these methods can need."""
    wanted = {"split", *methods}  # Sums of series use `split`, and other methods share its checks.
    if wanted & {"retrieval", "rarecp"}:
        wanted.add("auto")
    left_out = {*METHOD_NAMES, "training", "lwo"} - wanted
    for module in pkgutil.walk_packages(streamcp.__path__, "streamcp."):
        if left_out.isdisjoint(module.name.replace("plain_", "").split(".")):
            compile_module(import_module(module.name))

    # What takes arrays is compiled by use.
    time = np.arange(600)
    rows = pl.DataFrame({"time": time, "issued": time // 2 * 2 - 1, "series": time // 2 % 2})
    backtest(rows.with_columns(forecast=10.0, actual=10 + np.sin(time)), "split", paths=True)
    exact_sum(np.zeros(1))
