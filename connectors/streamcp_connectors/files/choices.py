"""What the user says about their files. Whatever is left unsaid is worked out from the files."""

from dataclasses import dataclass, field, replace
from typing import Any

from streamcp.errors import SettingsError
from streamcp_connectors.files.habits import Habits

ENTRY_FIELDS = {"context": "x", "rival": "rivals"}  # the events' names for these flags
FORMAT_FLAGS = (
    "day_first",
    "utc",
    "decimal",
    "separator",
    "encoding",
    "sheet",
    "aggregate",
    "forecast_factor",
)
AGGREGATES = ("sum", "mean", "none")


@dataclass(frozen=True)
class Choices:
    """Each field but `habits` is a flag. For an optional column, the name "none" means that there is none."""

    time: tuple[str, ...] = ()  # one column, a date and a time of day, or a year, a month and so on
    issued: str | None = None
    series: tuple[str, ...] = ()
    horizon: str | None = None
    group: str | None = None
    forecast: tuple[str, ...] = ()
    actual: str | None = None
    context: tuple[str, ...] = ()
    rival: tuple[str, ...] = ()
    threshold: str | None = None
    capacity: str | None = None
    scale: str | None = None
    lower: str | None = None
    upper: str | None = None
    weight: str | None = None
    issued_at: str | None = None
    day_first: bool | None = None
    utc: bool | None = None  # times without a zone are UTC, whatever the time zone
    decimal: str | None = None
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    date: str | None = None  # of files that have only times of day; "name" takes it from each file's name
    where: tuple[str, ...] = ()  # such as "fuel=WIND"
    aggregate: str | None = None  # how the finer of forecasts and actuals is brought to the other's step
    forecast_factor: float | None = None  # from the forecasts' unit to the actuals'
    habits: Habits = field(default_factory=Habits, compare=False)

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise SettingsError(f"--decimal is '.' or ',', not {self.decimal!r}")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise SettingsError(f"--separator is one character, such as ';', not {self.separator!r}")
        if self.aggregate not in (None, *AGGREGATES):
            raise SettingsError(f"--aggregate is sum, mean or none, not {self.aggregate!r}")
        if self.forecast_factor is not None and not 0 < abs(self.forecast_factor) < 1e100:
            raise SettingsError(f"--forecast-factor is a number such as 1000, not {self.forecast_factor}")
        if odd := [text for text in self.where if "=" not in text[1:] and text != "none"]:
            raise SettingsError(f"--where takes a column and a value, as in fuel=WIND, not {odd[0]!r}")
        if len(self.time) > 5:
            raise SettingsError("--time names at most five columns: year, month, day, hour and minute")

    def named(self, role: str) -> tuple[str, ...]:
        """The columns named for one role."""
        value: str | tuple[str, ...] | None = getattr(self, role)
        return (value,) if isinstance(value, str) else value or ()

    def flags(self) -> list[str]:
        """These choices as the words of a command line."""
        words = [] if self.day_first is None else ["--day-first" if self.day_first else "--month-first"]
        words += ["--utc"] if self.utc else []
        words += ["--forecast-factor", repr(self.forecast_factor)] if self.forecast_factor else []
        for name in vars(self):
            if name not in ("day_first", "utc", "forecast_factor", "habits"):
                for value in self.named(name):
                    words += [f"--{name.replace('_', '-')}", "tab" if value == "\t" else value]
        return words

    def lasting(self) -> dict[str, Any]:
        """The flags that hold for later files too: the format's, and the roles that are turned off."""
        declined = {name: "none" for name, value in vars(self).items() if value in ("none", ("none",))}
        declined.pop("issued_at", None)
        given = {name: value for name in FORMAT_FLAGS if (value := getattr(self, name)) is not None}
        given |= {"where": list(self.where)} if self.where else {}
        return declined | given | ({"date": "name"} if self.date == "name" else {})

    def following(self, habits: Habits) -> "Choices":
        """These choices for files that follow others. A flag that is given again replaces the earlier one."""
        again: dict[str, Any] = {
            name: tuple([value] if isinstance(value, str) else value) if getattr(self, name) == () else value
            for name, value in habits.flags.items()
            if getattr(self, name) in (None, ())
        }
        return replace(self, habits=replace(habits, flags={}), **again)

    @property
    def headers(self) -> tuple[str, ...]:
        """Named columns that help to tell the header from a title."""
        usual = self.habits.headers("time", "series", "forecast", "actual")
        return (*self.time, *self.series, *self.forecast, *self.named("actual"), *usual)
