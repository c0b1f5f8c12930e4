"""Connecting kafka-python's clients, and wording their failures."""

import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from kafka import errors
from kafka.net.compat import KafkaNetClient
from kafka.net.sasl.oauth import AbstractTokenProvider

from streamcp_connectors.kafka import port
from streamcp_connectors.kafka.config import Config
from streamcp_connectors.kafka.oauth import TokenSource
from streamcp_connectors.kafka.port import ClientError, PolicyError, ServiceError

T = TypeVar("T")

# How long an address has to itself before the next is tried beside it.
HEAD_START_SECONDS = 0.5

_INCURABLE = (
    errors.AuthorizationError,
    errors.InvalidRecordError,
    errors.InvalidSessionTimeoutError,
    errors.InvalidTimestampError,
    errors.InvalidTransactionTimeoutError,
    errors.MessageSizeTooLargeError,
    errors.SaslAuthenticationFailedError,
    errors.UnsupportedSaslMechanismError,
)
_POLICY = (
    errors.PolicyViolationError,
    errors.InvalidConfigurationError,
    errors.InvalidReplicationFactorError,
)
_HINTS = {
    # The client drops a refusal that it reads together with the end of the connection.
    "socket disconnected": "the broker hung up: check security.protocol, and any user name and password",
    "Invalid frame length": "the answer is not Kafka's: check the port and security.protocol",
    "PEM lib": "cannot read the client's certificate or key: check the PEM files and ssl.key.password",
}


class Connector:
    """Makes clients, each through whichever address answers first.

    The library's bootstrap gives its whole deadline to one random address. A frozen broker accepts the
    connection and never answers, so a client would fail while other brokers were well.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self._addresses = config.bootstrap_servers.split(",")
        self._tokens = _Tokens(config) if config.security.mechanism == "OAUTHBEARER" else None

    def remember(self, addresses: Iterable[str]) -> None:
        self._addresses = list(dict.fromkeys([*self._addresses, *addresses]))

    def connect(self, kind: Callable[..., Any], close: Callable[[Any], object], **settings: Any) -> Any:
        """`close` is for the clients that lose the race."""
        if self._tokens:
            self._tokens.token()  # The library would only log why there is none.
        untried = list(self._addresses)
        racing: dict[Future[Any], str] = {}
        with _naming_the_cause():
            while True:
                if untried:
                    address = untried.pop(0)
                    racing[port.in_background(self._make, kind, address, settings)] = address
                for ended in wait(racing, HEAD_START_SECONDS if untried else None, FIRST_COMPLETED).done:
                    address = racing.pop(ended)
                    if ended.exception() is None or not (racing or untried):
                        for loser in racing:
                            loser.add_done_callback(lambda late: late.exception() or close(late.result()))
                        self._addresses = list(dict.fromkeys([address, *self._addresses]))
                        return ended.result()

    def _make(self, kind: Callable[..., Any], address: str, settings: dict[str, Any]) -> Any:
        networks = []

        def network(**given: Any) -> Any:
            # No client passes this setting on, and a frozen broker would hold a connection for 10 to 30 s.
            setup = dict.fromkeys(
                ("socket_connection_setup_timeout_ms", "socket_connection_setup_timeout_max_ms"),
                1000 * port.CONNECT_SECONDS,
            )
            networks.append(KafkaNetClient(**given | setup))
            return networks[-1]

        try:
            return kind(**self._settings() | settings, bootstrap_servers=address, kafka_client=network)
        except BaseException:
            for each in networks:  # A constructor that fails leaves its thread and sockets behind.
                with suppress(errors.KafkaError):
                    each.close()
            raise

    def _settings(self) -> dict[str, Any]:
        security = self.config.security
        return {
            "client_id": "streamcp",
            "bootstrap_timeout_ms": 1000 * port.CONNECT_SECONDS,
            "request_timeout_ms": int(1000 * port.REQUEST_SECONDS),
            "retry_backoff_ms": 10,
            "reconnect_backoff_max_ms": 1000,
            "security_protocol": security.protocol,
            "sasl_mechanism": security.mechanism,
            "sasl_plain_username": security.username,
            "sasl_plain_password": security.password,
            "sasl_oauth_token_provider": self._tokens,
            "ssl_cafile": security.ca_file,
            "ssl_certfile": security.certificate_file,
            "ssl_keyfile": security.key_file,
            # With None, OpenSSL would ask for an encrypted key's password on the terminal.
            "ssl_password": security.key_password or "",
        } | self.tuning("any")

    def tuning(self, role: str) -> dict[str, Any]:
        given = self.config.security.tuning_for(role)
        return {name.replace(".", "_"): None if value == "none" else value for name, value in given.items()}


class _Tokens(TokenSource, AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, config: Config) -> None:
        super().__init__(config.security.grant)
        self._extensions = config.security.extensions or ""

    def extensions(self) -> dict[str, str]:
        pairs = (pair.strip().partition("=") for pair in self._extensions.split(","))
        return {name: value for name, _, value in pairs if name}


def translate(error: BaseException, subject: str = "") -> Exception:
    text = f"{subject}: {error}" if subject else str(error)
    if isinstance(error, errors.InconsistentGroupProtocolError):
        return ClientError(port.OTHER_PROTOCOL)
    if isinstance(error, errors.FencedInstanceIdError):
        return ServiceError(port.SAME_INSTANCE)
    if isinstance(error, _POLICY):
        return PolicyError(f"Kafka refused: {text}")
    return ServiceError(f"Kafka refused: {text}") if isinstance(error, _INCURABLE) else ClientError(text)


@contextmanager
def translated(subject: str = "") -> Iterator[None]:
    try:
        yield
    except (errors.KafkaError, OSError) as error:
        raise translate(error, subject) from error


def bounded(
    call: Callable[..., T], *arguments: object, timeout: float = port.REQUEST_SECONDS, subject: str = ""
) -> T:
    """Admin and transaction calls retry without end, or wait on a thread that may have died."""
    with translated(subject):
        return port.within(timeout, call, *arguments, subject=subject)


@contextmanager
def _naming_the_cause() -> Iterator[None]:
    """A failed bootstrap raises a bare timeout. Its cause, such as a wrong password, is only logged."""
    causes: list[BaseException] = []

    def note_cause(record: logging.LogRecord) -> bool:
        for argument in record.args or ():
            if isinstance(argument, Exception) and not isinstance(argument, errors.KafkaTimeoutError):
                causes.append(argument)
        return True

    logger = logging.getLogger("kafka.net.manager")
    logger.addFilter(note_cause)
    try:
        yield
    except (errors.KafkaError, OSError) as error:
        for cause in [*causes, error]:
            if isinstance(cause, _INCURABLE):
                raise ServiceError(f"authentication failed: {cause}") from error
        # The last attempt gets only what is left of the deadline, and may time out before it learns anything.
        texts = [str(cause) for cause in reversed(causes or [error])]
        hints = (hint for text in texts for sign, hint in _HINTS.items() if sign in text)
        raise ClientError(next(hints, texts[0])) from error
    finally:
        logger.removeFilter(note_cause)
