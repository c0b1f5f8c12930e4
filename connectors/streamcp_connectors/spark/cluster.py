"""Spark as the workers of `streamcp backtest --spark`."""

import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JError
from pyspark import Accumulator, AccumulatorParam, SparkConf, SparkContext
from pyspark.errors import PySparkException, PySparkRuntimeError

from streamcp.backtesting import Progress
from streamcp.errors import SettingsError, StreamcpError
from streamcp_connectors.large.replaying import Subtotal
from streamcp_connectors.large.spill import Block, Bucket, scratch_folder, store
from streamcp_connectors.large.workers import MOST_ROWS, Result, Spread, Work

_ON_THIS_MACHINE = re.compile(r"local\b.*|spark://(127\.0\.0\.1|localhost):\d+")


class _Errors(AccumulatorParam[list[Exception]]):
    def zero(self, value: list[Exception]) -> list[Exception]:
        return []

    def addInPlace(self, value1: list[Exception], value2: list[Exception]) -> list[Exception]:
        return value1 + value2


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
        errors = self._context.accumulator(list[Exception](), _Errors())
        task = partial(_guarded, errors, lambda item: [work(item)])
        return self._finish(self._context.parallelize(items, len(items)).flatMap(task).collect, errors)

    def replay(
        self, chunks: Sequence[Any], spread: Spread, buckets: int, replay: Work, progress: Progress
    ) -> Subtotal:
        def send(chunk: Any) -> list[tuple[int, Block | Subtotal]]:
            blocks, unread = spread(chunk)
            return [*blocks.items(), (min(blocks, default=0), unread)]

        def receive(items: Iterable[tuple[int, Block | Subtotal]]) -> list[Subtotal]:
            return [_replay_received(replay, (item for _, item in items))]

        errors = self._context.accumulator(list[Exception](), _Errors())
        sent = self._context.parallelize(chunks, len(chunks)).flatMap(partial(_guarded, errors, send))
        replayed = sent.partitionBy(buckets, int).mapPartitions(partial(_guarded, errors, receive))
        subtotal = self._finish(lambda: replayed.fold(Subtotal(), Subtotal.add), errors)
        for warning in subtotal.warnings:
            warnings.warn(warning, stacklevel=2)
        return subtotal

    def _finish(self, action: Callable[[], Result], errors: Accumulator[list[Exception]]) -> Result:
        """The first error that a task reports ends the others."""
        with ThreadPoolExecutor(1) as pool, _plain_errors():
            job = pool.submit(action)
            try:
                while not (wait([job], timeout=0.1).done or errors.value):
                    pass
            finally:
                while not wait([job], timeout=0.1).done:
                    self._context.cancelAllJobs()
            if errors.value:
                raise errors.value[0]
            return job.result()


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


def _guarded(
    errors: Accumulator[list[Exception]], work: Callable[[Any], list[Result]], item: Any
) -> list[Result]:
    """Spark would try a failed task again and report it as text, so the user's own errors go another way."""
    try:
        return work(item)
    except StreamcpError as error:
        errors.add([error])
        return []


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (Py4JError, PySparkException) as error:
        text = str(error)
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
