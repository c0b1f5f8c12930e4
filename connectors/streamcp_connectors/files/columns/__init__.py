"""Third stage: one row for each series and time, and the role of each column."""
