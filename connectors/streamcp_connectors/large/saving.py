"""What the buckets left on disk, put together as one file of intervals and one of state."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from streamcp.engine import write_state_file
from streamcp.state import decode_state
from streamcp_connectors.files.writing import write_blocks
from streamcp_connectors.large.spill import ROW, Bucket, StoredBlock, ranges


def write_intervals(buckets: Sequence[Bucket], most_rows: int, path: Path) -> None:
    """Each bucket is a range of the input's rows, in no order."""

    def blocks() -> Iterator[pl.DataFrame]:
        for bucket in buckets:
            for block in ranges(bucket, lambda rows: rows[ROW].cast(pl.Float64).to_numpy(), most_rows):
                yield block.sort(ROW).drop(ROW)

    write_blocks(blocks(), sum(bucket.rows for bucket in buckets), path)


def write_state(
    states: Sequence[StoredBlock], names: dict[str, Any] | None, bookmark: dict[str, Any] | None, path: Path
) -> None:
    """The states of engines that hold different series, read one at a time."""
    headers: list[dict[str, Any]] = [decode_state(state.content())[0] for state in states]
    header = headers[0] | {
        "settings": headers[0]["settings"] | {"names": names or None},
        "bookmark": bookmark or {},
        **{flag: any(part[flag] for part in headers) for flag in ("has_sets", "has_ensembles")},
        "series": [name for part in headers for name in part["series"]],
        "labels": list(dict.fromkeys(tuple(pair) for part in headers for pair in part["labels"])),
        "tally": np.sum([part["tally"] for part in headers], axis=0).tolist(),
    }
    dumps = (dump for state in states for dump in decode_state(state.content())[1])
    write_state_file(path, (header, dumps))
