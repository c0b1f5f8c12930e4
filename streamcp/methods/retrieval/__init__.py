"""Top-k residual retrieval.

It finds the k past situations with the largest cosines to this one, weights them by a softmax, and
takes quantiles of their signed errors at a miss rate that ACI steers. By default the errors are those
of `auto`'s model, in its scales, and the situation is what that model sees. With `plain` they are raw
residuals, and the situation is the event's `x`.

Neighbours alone promise nothing. The plain version has ACI's long-run bound; the default one has the
feedback of `auto`. See docs/retrieval.md.

>>> import streamcp
>>> engine = streamcp.Engine(method="retrieval", levels=(60,), plain=True, k=2, step=0.0)
>>> for time, (rain, error) in enumerate([(1, 5), (0, 1), (1, 7), (0, -1)]):
...     _ = engine.predict(0.0, time=time, x={"rain": rain, "sun": 1 - rain})
...     engine.observe(error, time=time)
>>> interval = engine.predict(100.0, time=4, x={"rain": 1, "sun": 0}, explain=True)
>>> interval.lower, interval.upper, sorted(neighbor.time for neighbor in interval.neighbors)
({60: 105.0}, {60: 107.0}, [0.0, 2.0])
"""

import math
from numbers import Integral, Real

from streamcp.errors import SettingsError
from streamcp.methods.base.interface import Method, Plan, Request
from streamcp.methods.base.quantiles import require_support

_USUAL_K = 100
_MODELLED_K = 200
_PLAIN_TEMPERATURE = 0.2
_MODELLED_TEMPERATURE = 0.05
_MISSES_AMONG_NEIGHBOURS = 10


def _neighbour_count(request: Request) -> int:
    k = request.options["k"]
    if k is None and not request.options["plain"]:
        return min(request.window, _MODELLED_K)  # Whatever the levels, so that they can change.
    if k is None:
        return min(
            request.window, max(_USUAL_K, math.ceil(round(_MISSES_AMONG_NEIGHBOURS / request.alphas[-1], 6)))
        )
    if isinstance(k, bool) or not isinstance(k, Integral) or not 1 <= int(k) <= request.window:
        raise SettingsError(f"k must be a whole number from 1 to the window of {request.window}, not {k!r}")
    return int(k)


def _temperature(request: Request) -> float:
    temperature = request.options["temperature"]
    if temperature is None:
        return _PLAIN_TEMPERATURE if request.options["plain"] else _MODELLED_TEMPERATURE
    if isinstance(temperature, bool) or not isinstance(temperature, Real) or not float(temperature) > 0:
        raise SettingsError(f"temperature must be a number above 0, not {temperature!r}")
    return float(temperature)


def plan(request: Request) -> Plan:
    require_support(request, 2)
    k, temperature = _neighbour_count(request), _temperature(request)
    if request.options["plain"]:
        from streamcp.methods.retrieval.plain import plain_plan

        return plain_plan(len(request.alphas), k, temperature)
    from streamcp.methods.auto import METHOD as AUTO
    from streamcp.methods.retrieval.modelled import modelled_plan

    return modelled_plan(AUTO.plan(request), k, temperature)


METHOD = Method(plan, window=12288, options={"plain": False, "k": None, "temperature": None})
