"""The columns of the two tables in which a series keeps its paths. Changing them changes the state format."""

MAX_STEPS = 10_000

# A series' node of paths starts with these and `COPIED_UNTIL`. Its levels and two tables follow.
LEVEL_COUNT, PATH_COUNT, LEVELS = 0, 1, 3

# A step: one time of a path. Its standardised error is (actual − center) / scale. Steps lie path by path.
TIME, CENTER, SCALE, ACTUAL, STEP_WORDS = range(5)

# A path. KEPT is its number of steps in the other table: LENGTH, or 0 if it is only remembered for repeats.
# WEIGHT is the share of it that no earlier path overlaps, and KNOWN the number of its actuals that have come.
# FLOOR is the lowest value that its answer allows for.
ISSUED, FIRST, LAST, LENGTH, KEPT, WEIGHT, KNOWN, DIGEST, COUNT, STATUS, FLOOR = range(11)
MEAN_FORECAST, MEAN_CENTER, MEAN_ERROR, FACTS = range(FLOOR + 1, FLOOR + 5)  # The error is from the centers.

NO_DIGEST = -1  # Of a path that version 2 saved. Its means tell a repeat instead.

# Facts and bounds each hold a low and a high side for these. The band's are standardised errors.
BAND, TOTAL, PEAK, TARGETS = range(4)
BOUNDS = FACTS + 2 * TARGETS  # As they were sent, by target, level and side.
