"""The usual names of columns in forecast files, and what one header suggests on its own."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from functools import lru_cache

from streamcp.events import ALIASES, SERIES_WORDS
from streamcp.tables import UNIT_IN_HEADER, quantile_in

EXACT, USUAL, POSSIBLE = 3, 2, 1


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


ROLES = (*ALIASES, "group", "scale", "weight", "threshold")

# Single words of longer headers.
TIME_WORDS = _set("time date datetime timestamp mtu datum zeit zeitstempel uhrzeit fecha hora heure heures")
PERIOD_NAMES = _set("t period month week day year step periodstart intervalstart start")
HOUR_NAMES = _set("hour hr he hourending hourbeginning stunde hora heure")
MARKET_PERIOD_NAMES = _set("period settlementperiod sp tradingperiod interval periodo position")
ISSUE_WORDS = _set(
    "issue issued created creation published publish run origin made reference evaluated available"
)
LEVEL_NAMES = _set("quantile quantilelevel percentile outputtypeid")
HOUR_FILLERS = _set("end ending start beginning number of day opr operating delivery market trading local")
START_WORDS = _set("start starting beginning begin from von beginn anfang debut")
END_WORDS = _set("end ending he to until bis ende fin")
FORECAST_WORDS = _set(
    "forecast forecasts forecasted fcst fcast fc prediction predictions predicted pred yhat mtlf stlf"
    " prognose prognostiziert prognostizierte prognostizierter vorhersage"
    " prevision prevista previsto pronostico"
)
MODEL_WORDS = _set("arima sarima sarimax ets prophet xgboost xgb lightgbm lgbm catboost lstm naive theta")
ACTUAL_WORDS = _set(
    "actual actuals observed observation obs measured realised realized truth true outcome outturn metered"
    " real realise reel reelle realisiert realisierte realisierter ist gemessen gemessene gemessener messwert"
    " tatsachlich tatsachliche tatsachlicher tatsaechlich tatsaechliche tatsaechlicher"
)
TARGET_NAMES = _set("target value label")
# What is usually forecast, and seldom only an input to the forecast of something else.
QUANTITY_NAMES = _set("load totalload demand consumption consommation verbrauch demanda sales")
VALUE_NAMES = _set("value quantity mw mwh kw kwh gw gwh")
LEAD_WORDS = _set("j d h am pm hour week most recent latest")
# A column computed from forecasts is not a forecast.
DERIVED_WORDS = _set(
    "error err residual diff difference deviation bias mae mape rmse ape accuracy std sd variance lower upper"
    " lo hi confidence horizon lead id version type name flag status"
    " errors resid residuals delta abweichung differenz fehler ecart"
)
FILLER_WORDS = _set("day ahead dayahead da intraday current total of the wert werte")
COMPOUND = re.compile(
    r"(prognose|vorhersage|\bist(?=wert|last|verbrauch|erzeugung|einspeisung)"
    r"|forecast(?!er|ing)(?:ed|s\b)?|predicted|observed|measured|(?<!f)(?<!contr)actual(?!i|ly)(?:s\b)?"
    rf"|\btotal(?=[a-z]{{4}})|\b(?:{'|'.join(sorted(SERIES_WORDS))})(?=id\b)"
    r"|(?:(?<![a-z])|(?<=interval))(?:start|end)(?=time|date))"
)
NUMBER_WORDS = dict(zip(["one", "two", "three", "four", "five", "six", "seven"], "1234567", strict=True))
AHEAD = re.compile(
    rf"(?:\b(?P<count>[1-9]\d?|{'|'.join(NUMBER_WORDS)})[ -]?|\b)"
    r"(?P<unit>day|d|week|wk|month|year|hour|h)s?[ -]?ahead"
    r"|(?:\b[dj][-+]|\b(?=\dda\b))(?P<days>[1-9])(?:da)?\b|\bda\b"
)
DAYS_IN = {"day": 1, "d": 1, "week": 7, "wk": 7, "month": 31, "year": 366}
OWN_QUANTILE = re.compile(r"(forecast|prediction|pred|yhat)?[ _.-]?(quantile|percentile|q)?")
OPERATOR = re.compile(r"[-−–/]|(?<![a-z])(?:minus|less|vs)(?![a-z])")


def fold(header: str) -> str:
    """A header without the differences of case, spacing and accents that typing it would bring."""
    letters = unicodedata.normalize("NFKD", header)
    return " ".join("".join(c for c in letters if not unicodedata.combining(c)).casefold().split())


def spelling(text: str) -> str:
    """The same for texts that differ only in case, spacing, accents or punctuation."""
    return " ".join(re.findall(r"\w+", fold(text)))


def spaced(header: str) -> str:
    """With a space wherever capitals start a word, as in "GMTIntervalEnd"."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=UTC|GMT)(?=[A-Z][a-z])", " ", header[:300])


@lru_cache(maxsize=4096)
def words(header: str) -> tuple[str, ...]:
    """A header's words without its units: "LoadForecast [MW]" gives "load" and "forecast"."""
    text = COMPOUND.sub(r" \1 ", fold(spaced(UNIT_IN_HEADER.sub(" ", header[:300]))))
    return tuple(re.findall(r"[^\W\d_]+|\d+", text))


def matching(name: str, headers: Sequence[str], others: Sequence[str] = ()) -> list[str]:
    """The headers that a flag may mean: by their name, in any case, or else by a part of it.

    A name that is whole among the `others`, those of other files, is no part.
    """
    if name in headers:
        return [name]
    folded = fold(name)
    found = [header for header in headers if fold(header) == folded]
    found = found or [header for header in headers if words(header) == words(name) != ()]
    is_part = len(folded) > 2 and folded not in map(fold, others)
    return found or [header for header in headers if is_part and folded in fold(header)]


def is_start(header: str) -> bool:
    return not START_WORDS.isdisjoint(_all_words(header))


def is_end(header: str) -> bool:
    return not END_WORDS.isdisjoint(_all_words(header))


def is_hour(header: str) -> bool:
    """Whether a header such as "Hr_End" names the hour of the day, and not a lead in hours."""
    return joined(header) in HOUR_NAMES or set() < set(words(header)) - HOUR_FILLERS <= {"hour", "hr"}


def is_only_time(header: str) -> bool:
    """Whether a text is a usual header of times, and does not merely mention them."""
    parts = set(words(header))
    return strength("time", header) >= USUAL or is_hour(header) or set() < parts - HOUR_FILLERS <= TIME_WORDS


def _all_words(header: str) -> tuple[str, ...]:
    return words(header.replace("(", " ").replace("[", " "))


def joined(header: str) -> str:
    return "".join(words(header))


def subject(header: str) -> frozenset[str]:
    """What a forecast or an actual is of: "Day-ahead Load Forecast" and "Actual Load" both give "load"."""
    return frozenset(words(header)) - FORECAST_WORDS - ACTUAL_WORDS - FILLER_WORDS


def likeness(header: str, other: str) -> float:
    """The share of their subjects' words that two headers have in common."""
    ours, theirs = subject(header), subject(other)
    return len(ours & theirs) / max(len(ours | theirs), 1)


def names_no_quantity(header: str) -> bool:
    """Whether a forecast's header says at most when it was made or by which model."""
    return all(word.isdigit() for word in subject(header) - LEAD_WORDS - MODEL_WORDS)


def percentile(header: str) -> float | None:
    """The level of one of the model's own quantiles, such as "Forecast P10". `p_10` is a class's chance."""
    found = None if header.startswith("p_") else quantile_in(fold(header))
    return found[1] if found and OWN_QUANTILE.fullmatch(found[0]) else None


def quantile_name(header: str) -> str | None:
    """The engine's name for such a header."""
    return None if (level := percentile(header)) is None else f"forecast_p{level:g}"


def is_comparison(header: str, headers: Collection[str]) -> bool:
    """Whether a header such as "y-yhat" or "Actual minus Forecast" sets an actual against a forecast."""
    text = fold(header[:300]).removeprefix("abs").replace("(", " ").replace(")", " ")
    for sign in OPERATOR.finditer(text):
        sides = text[: sign.start()].strip(" _|"), text[sign.end() :].strip(" _|")
        # A bare hyphen also joins words, as in "real-time forecast".
        is_operator = (
            sign[0] != "-" or text[sign.end() :].startswith(" ") or {*sides} <= {*map(fold, headers)}
        )
        if is_operator and any(
            strength("actual", a) and strength("forecast", f) for a, f in (sides, sides[::-1])
        ):
            return True
    return False


def is_utc(header: str) -> bool:
    return not {"utc", "gmt"}.isdisjoint(_all_words(header))


def is_tail_quantile(header: str) -> bool:
    return bool(re.search(r"(?<![a-z])[pq]_?(05|10|25|75|90|95)(?![0-9])", fold(header)))


def strength(role: str, header: str) -> int:
    """How strongly a header suggests a role: EXACT, USUAL, POSSIBLE or 0."""
    if re.sub(r" \(\d+\)$", "", fold(header)) == role:  # a repeated header is numbered
        return EXACT
    name, parts = joined(header), set(words(header))
    if name == role or name in ALIASES.get(role, ()):
        return USUAL
    timely = bool(parts & TIME_WORDS) or words(header)[-1:] == ("at",)
    plain = not timely and not parts & DERIVED_WORDS
    ahead = "ahead" in name and not parts & ACTUAL_WORDS and hours_ahead(header)
    possible = {
        "time": timely or name in PERIOD_NAMES,
        "issued": bool(parts & ISSUE_WORDS and (timely or "at" in parts))
        or bool(timely and parts & FORECAST_WORDS and not parts & {"beginning", "ending"}),
        "series": not timely
        and bool(parts & {*SERIES_WORDS, "id"})
        and (not parts & (FORECAST_WORDS | ACTUAL_WORDS) or words(header)[-1] in SERIES_WORDS),
        "forecast": plain and (bool(parts & (FORECAST_WORDS | MODEL_WORDS)) or bool(ahead)),
        "actual": plain and not parts & FORECAST_WORDS and bool(parts & ACTUAL_WORDS),
        "lower": bool(parts & {"lo", "lower"}),
        "upper": bool(parts & {"hi", "upper"}),
    }
    return POSSIBLE if possible.get(role) else 0


@lru_cache(maxsize=4096)
def is_known(header: str) -> bool:
    return any(strength(role, header) for role in ROLES)


def hours_ahead(header: str) -> int | None:
    """The lead that a header such as "Week-ahead forecast" or "Prévision J-2" states."""
    found = AHEAD.search(fold(spaced(header)).replace("_", " "))
    if not found:
        return None
    count = int(NUMBER_WORDS.get(found["count"], found["count"] or found["days"] or 1))
    return count if found["unit"] in ("hour", "h") else count * 24 * DAYS_IN[found["unit"] or "day"]
