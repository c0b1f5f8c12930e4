"""Spark as the workers of `streamcp backtest --spark`."""

import os
import pickle
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException, PySparkRuntimeError

from streamcp.backtesting import Progress
from streamcp.errors import SettingsError, StreamcpError
from streamcp_connectors.large.replaying import Subtotal
from streamcp_connectors.large.spill import Block, Bucket, scratch_folder, store
from streamcp_connectors.large.workers import MOST_ROWS, Result, Spread, Work

_ON_THIS_MACHINE = re.compile(r"local\b.*|spark://(127\.0\.0\.1|localhost):\d+")
_OWN_ERROR = re.compile(r"streamcp error ([0-9a-f]+)")


class Cluster:
    """Tasks read the input and write the results themselves. The buckets travel through Spark's shuffle."""

    def __init__(self, context: SparkContext, most_rows: int = MOST_ROWS) -> None:
        self._context = context
        self.count = context.defaultParallelism
        self.most_rows = most_rows
        self.most_buckets = max(4 * self.count, 256)  # Executors may still be joining.

    def folder(self, destination: Path) -> AbstractContextManager[Path]:
        return scratch_folder(destination.parent)

    def write(self, writer: Callable[[Path], None], path: Path) -> None:
        if str(path) == "-":
            writer(path)
        else:
            self.map(writer, [path.absolute()])

    def map(self, work: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
        with _plain_errors():
            return self._context.parallelize(items, len(items)).map(partial(_guarded, work)).collect()

    def replay(
        self, chunks: Sequence[Any], spread: Spread, buckets: int, replay: Work, progress: Progress
    ) -> Subtotal:
        def send(chunk: Any) -> list[tuple[int, Block | Subtotal]]:
            blocks, unread = _guarded(spread, chunk)
            return [*blocks.items(), (min(blocks, default=0), unread)]

        def receive(items: Iterable[tuple[int, Block | Subtotal]]) -> list[Subtotal]:
            return [_guarded(partial(_replay_received, replay), (item for _, item in items))]

        with _plain_errors():
            sent = self._context.parallelize(chunks, len(chunks)).flatMap(send)
            subtotal = sent.partitionBy(buckets, int).mapPartitions(receive).fold(Subtotal(), Subtotal.add)
        for warning in subtotal.warnings:
            warnings.warn(warning, stacklevel=2)
        return subtotal


def _replay_received(replay: Work, items: Iterable[Block | Subtotal]) -> Subtotal:
    subtotal, bucket = Subtotal(), Bucket()
    with scratch_folder() as folder, warnings.catch_warnings(record=True) as caught:
        for item in items:
            if isinstance(item, Subtotal):
                subtotal.add(item)
            else:
                bucket.blocks += store({0: item}, folder).values()
        if bucket.blocks:
            subtotal.add(replay(bucket, None))
    subtotal.warnings += [item.message for item in caught[:1] if isinstance(item.message, Warning)]
    return subtotal


def _guarded(work: Callable[[Any], Result], item: Any) -> Result:
    """Spark reports a failed task as text, so an error that the user can act on travels inside that."""
    try:
        return work(item)
    except (StreamcpError, OSError) as error:
        raise RuntimeError(f"{error}; streamcp error {pickle.dumps(error).hex()}") from None


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (Py4JError, PySparkException) as error:
        text = str(error)
        if own := _OWN_ERROR.search(text):
            raise pickle.loads(bytes.fromhex(own[1])) from None
        causes = re.findall(r"^\W*[\w.]*(?:Error|Exception): (.+)", text, re.MULTILINE) or [text]
        raise StreamcpError(f"Spark failed: {causes[-1]}") from None


@contextmanager
def connect(master: str) -> Iterator[Cluster]:
    """Spark's own configuration, such as spark-defaults.conf, wins over what is set here."""
    defaults = {
        "spark.app.name": "streamcp backtest",
        "spark.log.level": "ERROR",
        "spark.ui.showConsoleProgress": "false",
        "spark.executorEnv.POLARS_MAX_THREADS": "1",
    }
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")  # None is used here.
    if _ON_THIS_MACHINE.fullmatch(master):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        defaults["spark.ui.enabled"] = "false"
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    with _plain_errors():
        try:
            SparkContext._ensure_initialized()  # Only then does SparkConf hold the user's configuration.
        except PySparkRuntimeError as error:
            raise SettingsError(f"Spark could not start; it needs Java 17 or later. {error}") from None
        configuration = SparkConf().setMaster(master)
        for name, value in defaults.items():
            configuration.setIfMissing(name, value)
        context = SparkContext(conf=configuration)
    with context:
        try:
            cluster = Cluster(context)
        except Py4JError:  # Spark stops a context whose master never answers.
            raise StreamcpError(f"the Spark master {master} does not answer") from None
        yield cluster
