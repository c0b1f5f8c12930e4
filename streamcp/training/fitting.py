"""`streamcp.fit`."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from importlib.util import find_spec
from numbers import Integral
from pathlib import Path
from typing import Any

from streamcp.errors import EventError, SettingsError
from streamcp.methods.rarecp.model import Model, encode_model
from streamcp.methods.rarecp.serving import neighbours_for
from streamcp.settings.settings import SETTING_NAMES, Settings
from streamcp.state.files import replace_file
from streamcp.tables.frames import to_polars
from streamcp.training.episodes import Episodes
from streamcp.training.history import Replay, replay
from streamcp.training.recipe import RECIPE_NAMES, Recipe


@dataclass(frozen=True)
class Fitted:
    """A finished run. It stands for its file, so it can be passed as `model=`."""

    path: Path
    series: tuple[str, ...]
    training_rows: int
    validation_rows: int
    winkler: float
    """The validation rows' Winkler score, relative to weighting the whole memory evenly. Lower is better."""
    even_share: float
    has_networks: bool
    """False if the teachers' constant maps validated better than the networks."""

    def __fspath__(self) -> str:
        return os.fspath(self.path)


def require_extra() -> None:
    if not (find_spec("jax") and find_spec("optax")):
        raise SettingsError(
            "training needs JAX and optax; install streamcp's train extra "
            '(from a clone: pip install ".[train]")'
        )


def fit(
    history: Any,
    out: str | os.PathLike[str],
    *,
    levels: Iterable[float] | float = (80, 90, 95),
    seed: int = 0,
    standardised: bool = True,
    progress: Callable[[int, int], object] | None = None,
    on_error: Callable[[EventError], object] | None = None,
    **options: Any,
) -> Fitted:
    """Train RareCP on a polars, pandas or Arrow table, or a list of them, and write the model to `out`.

    The latest fifth of each series decides when to stop. `standardised=False` retrieves raw residuals
    instead of `auto`'s standardised errors. `progress` is called with (steps done, most steps). A bad row
    raises, or goes to `on_error`. Other keywords are the sizes and rates in docs/rarecp.md, or `Engine`'s:
    give the `window`, `delay` and `timezone` that the model will be served with.
    """
    require_extra()
    path = Path(out).absolute()
    if path.is_dir() or not path.parent.is_dir():
        raise SettingsError(f"cannot write the model to {out}: name a file in a folder that exists")
    if not isinstance(seed, Integral) or seed < 0:
        raise SettingsError(f"seed must be a whole number, 0 or more, not {seed!r}")
    settings, recipe = read_options(levels=levels, **options)
    tables = [to_polars(table) for table in (history if isinstance(history, list | tuple) else [history])]
    replayed = replay(tables, settings, bool(standardised), on_error)
    episodes = Episodes(replayed.histories, settings.window)

    from streamcp.training.descent import Descent

    descent = Descent(episodes, settings.alphas, recipe, int(seed), progress)
    weights = descent.networks(descent.teachers(), len(replayed.trained))
    even_share, winkler = descent.even_share(weights)
    model = assemble(replayed, episodes, recipe, weights, even_share)
    replace_file(path, [encode_model(model)], private=False)  # A service may run as another user.
    rows = len(episodes.training), len(episodes.validation)
    return Fitted(path, tuple(model.trained), *rows, winkler, even_share, model.hidden > 0)


def read_options(**options: Any) -> tuple[Settings, Recipe]:
    """Tell the engine's settings from the recipe's, and check both."""
    for name in options:
        if name == "method" or name not in (*SETTING_NAMES, *RECIPE_NAMES):
            raise SettingsError(f"{name!r} is not an option of fit; its own are {', '.join(RECIPE_NAMES)}")
    recipe = Recipe(**{name: options.pop(name) for name in RECIPE_NAMES if name in options})
    settings = Settings.of(method="rarecp", **options)
    neighbours = neighbours_for(settings.alphas, recipe.neighbours, settings.window)
    return settings, replace(recipe, neighbours=neighbours)


def assemble(replayed: Replay, episodes: Episodes, recipe: Recipe, weights: Any, even_share: float) -> Model:
    """The model that serves these trained weights."""
    return replayed.model(
        {**weights, "centre": episodes.centre, "gain": episodes.gain},
        experts=len(weights["teachers"]),
        hidden=int(recipe.hidden) if "hidden" in weights else 0,
        neighbours=int(recipe.neighbours),
        temperature=float(recipe.temperature),
        even_share=even_share,
    )
