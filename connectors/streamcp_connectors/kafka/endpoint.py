"""The HTTP port: /metrics for Prometheus, and /health and /live for a supervisor."""

import logging
import socket
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from wsgiref.simple_server import WSGIRequestHandler, make_server
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from streamcp_connectors.kafka.port import ServiceError

log = logging.getLogger(__name__)

HEALTHY = ("starting", "joining", "restoring", "running", "stopping")


class Health:
    """The loop reports its status on every turn. One that has not for `patience` seconds is stalled."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self.report("starting")

    def report(self, status: str) -> None:
        self._latest = (status, time.monotonic())

    @property
    def status(self) -> str:
        status, reported_at = self._latest
        silent = time.monotonic() - reported_at > self._patience
        return "stalled" if silent and status not in ("starting", "stopped") else status


class _QuietHandler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def serve(host: str, port: int | None, registry: CollectorRegistry, health: Health) -> Iterator[None]:
    if port is None:
        yield
        return
    metrics = make_wsgi_app(registry)

    def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if environ["PATH_INFO"] == "/metrics":
            return metrics(environ, start_response)  # type: ignore[no-any-return]
        code, text = "404 Not Found", "there are /health, /live and /metrics"
        if environ["PATH_INFO"] in ("/health", "/live"):
            text = health.status
            is_well = text in HEALTHY if environ["PATH_INFO"] == "/health" else text != "stalled"
            code = "200 OK" if is_well else "503 Service Unavailable"
        start_response(code, [("Content-Type", "text/plain")])
        return [f"{text}\n".encode()]

    class Server(ThreadingWSGIServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = make_server(host, port, application, Server, _QuietHandler)
    except OSError as error:
        raise ServiceError(f"cannot serve metrics on {host}:{port}: {error.strerror}") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        log.info("serving /metrics, /health and /live on %s:%d", host, server.server_port)
        try:
            yield
        finally:
            server.shutdown()
