"""A table's explanations, as columns."""

from collections.abc import Mapping

import polars as pl

from streamcp.events.records import Explanation
from streamcp.settings.settings import Settings


def explanation_columns(settings: Settings, found: Mapping[int, Explanation], count: int) -> pl.DataFrame:
    plain = [f"plain_{side}_{level}" for level in settings.level_names for side in ("lower", "upper")]
    schema = dict.fromkeys(("center", "scale", *plain), pl.Float64) | dict.fromkeys(
        ("center_causes", "scale_causes"), pl.String
    )
    rows = [_cells(found[row]) if row in found else [None] * len(schema) for row in range(count)]
    return pl.DataFrame(rows, schema, orient="row")


def _cells(explanation: Explanation) -> list[float | str]:
    plain = zip(explanation.plain_lower.values(), explanation.plain_upper.values(), strict=True)
    return [
        explanation.center,
        explanation.scale,
        *(bound for pair in plain for bound in pair),
        "; ".join(f"{cause} {shift:+.3g}" for cause, shift in explanation.center_causes.items()),
        "; ".join(f"{cause} ×{factor:.2f}" for cause, factor in explanation.scale_causes.items()),
    ]
