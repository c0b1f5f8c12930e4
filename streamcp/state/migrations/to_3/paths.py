"""Version 3 keeps errors in place of actuals, and tells repeats by another digest.

Every path starts open and unread, so all that follows from its errors is worked out before it is used.
"""

import numpy as np

from streamcp.settings.settings import Settings
from streamcp.state.migrations.frozen import frozen
from streamcp.state.migrations.saved import SavedSeries


def upgrade(series: SavedSeries, settings: Settings) -> None:
    node, old, new = (
        series.root.children[frozen("ledger", 2)["PATHS"]],
        frozen("paths", 2),
        frozen("paths", 3),
    )
    if node is None:
        return
    level_count, count = int(node.words[0]), int(node.words[1])
    width = old["BOUNDS"] + 2 * old["TARGETS"] * level_count
    _, levels, paths, steps = np.split(node.words, [2, 2 + level_count, 2 + level_count + count * width])
    paths, steps = paths.reshape(count, width), steps.reshape(-1, old["STEP_WORDS"])
    time, center, scale, actual = (steps[:, old[name]] for name in ("TIME", "CENTER", "SCALE", "ACTUAL"))
    ends = paths[:, old["KEPT"]].astype(np.int64).cumsum()[:-1]
    steps_by_path = np.hsplit(np.array([(actual - center) / scale, center, scale, time]), ends)
    answers = paths[
        :, [old["DIGEST"], old["COUNT"], old["STATUS"], old["FLOOR"], *range(old["BOUNDS"], width)]
    ]
    answers[~np.isnan(answers[:, 0]), 0] = new["NO_DIGEST"]
    same = ("issued", "first", "last", "length", "kept", "weight", "mean_forecast", "mean_center")
    heads = new.write(
        "Path",
        np.zeros(count),
        **{name: paths[:, old[name.upper()]] for name in same},
        negative_at=np.inf,
        is_open=1,
        mean_scale=[own[2].mean() if own.size else 0.0 for own in steps_by_path],
    )
    start = new.write("Paths", np.zeros(1), level_count=level_count, count=count, read_until=-np.inf)
    bodies = [np.append(own, answer) for own, answer in zip(steps_by_path, answers, strict=True)]
    node.words = np.concatenate([start.ravel(), levels, heads.ravel(), *bodies])
