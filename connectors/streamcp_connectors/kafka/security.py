"""How the service's clients connect: TLS, SASL, the schema registry's login, and harmless tuning."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from streamcp.errors import SettingsError
from streamcp_connectors.kafka.properties import read_properties

PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")
# librdkafka's name for each field of Security.
PROPERTIES = {
    "security.protocol": "protocol",
    "sasl.mechanism": "mechanism",
    "sasl.username": "username",
    "sasl.password": "password",
    "ssl.ca.location": "ca_file",
    "ssl.certificate.location": "certificate_file",
    "ssl.key.location": "key_file",
    "ssl.key.password": "key_password",
    "sasl.oauthbearer.token.endpoint.url": "token_url",
    "sasl.oauthbearer.client.id": "client_id",
    "sasl.oauthbearer.client.secret": "client_secret",
    "sasl.oauthbearer.scope": "scope",
    "sasl.oauthbearer.extensions": "extensions",
    "https.ca.location": "https_ca_file",
}
REGISTRY_FIELDS = {"schema.registry.url": "registry_url", "basic.auth.user.info": "registry_login"}
REGISTRY_PROPERTIES = (
    "schema.registry.ssl.certificate.location",
    "schema.registry.ssl.key.location",
    "schema.registry.ssl.key.password",
    "bearer.auth.credentials.source",
    "bearer.auth.issuer.endpoint.url",
    "bearer.auth.client.id",
    "bearer.auth.client.secret",
    "bearer.auth.scope",
    "bearer.auth.token",
    "bearer.auth.logical.cluster",
    "bearer.auth.identity.pool.id",
    "auto.register.schemas",
)
# What each source of the registry's token needs.
BEARER_SOURCES = {
    "OAUTHBEARER": ("bearer.auth.issuer.endpoint.url", "bearer.auth.client.id", "bearer.auth.client.secret"),
    "SASL_OAUTHBEARER_INHERIT": ("sasl.oauthbearer.token.endpoint.url",),
    "STATIC_TOKEN": ("bearer.auth.token",),
}
# Settings that cannot weaken a transaction, with the clients that take them and their values.
TUNING: dict[str, tuple[str, range | tuple[str, ...] | None]] = {
    "client.id": ("any", None),
    "connections.max.idle.ms": ("any", range(15_000, 2**31)),
    "metadata.max.age.ms": ("any", range(1000, 86_400_001)),
    "client.rack": ("consumer", None),
    "fetch.max.bytes": ("consumer", range(1 << 20, 1_000_000_001)),
    "fetch.min.bytes": ("consumer", range(1, 100_000_001)),
    "max.partition.fetch.bytes": ("consumer", range(1, 1_000_000_001)),
    "compression.type": ("producer", ("none", "gzip", "snappy", "lz4", "zstd")),
    "batch.size": ("producer", range(1, 1_000_001)),
}


@dataclass(frozen=True)
class Grant:
    """What OAuth's client credentials grant takes."""

    url: str
    client_id: str | None = field(repr=False)
    client_secret: str | None = field(repr=False)
    scope: str | None
    ca_file: str | None


@dataclass(frozen=True)
class Security:
    """Host names are always verified under TLS. `tuning` holds TUNING, and `registry` REGISTRY_PROPERTIES."""

    protocol: str = "PLAINTEXT"
    mechanism: str | None = None
    username: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)
    ca_file: str | None = None
    certificate_file: str | None = None
    key_file: str | None = None
    key_password: str | None = field(default=None, repr=False)
    token_url: str | None = None
    client_id: str | None = field(default=None, repr=False)
    client_secret: str | None = field(default=None, repr=False)
    scope: str | None = None
    extensions: str | None = None
    https_ca_file: str | None = None
    registry_url: str | None = field(default=None, repr=False)
    registry_login: str | None = field(default=None, repr=False)
    tuning: Mapping[str, str] = field(default_factory=dict, hash=False)
    registry: Mapping[str, str] = field(default_factory=dict, hash=False, repr=False)

    def __post_init__(self) -> None:
        # No message repeats a value: a secret pasted on the wrong line would end up in a log.
        if self.protocol not in PROTOCOLS:
            raise SettingsError(f"security.protocol must be one of {', '.join(PROTOCOLS)}")
        given = self.properties() | dict(self.registry)
        if not self.protocol.startswith("SASL"):
            if any(name.startswith("sasl.") for name in given):
                raise SettingsError("SASL settings need security.protocol=SASL_SSL or SASL_PLAINTEXT")
        elif self.mechanism not in MECHANISMS:
            raise SettingsError(f"sasl.mechanism must be one of {', '.join(MECHANISMS)}")
        elif self.mechanism == "OAUTHBEARER":
            for name in ("token.endpoint.url", "client.id", "client.secret"):
                if f"sasl.oauthbearer.{name}" not in given:
                    raise SettingsError(f"OAUTHBEARER needs sasl.oauthbearer.{name}")
            check_url("sasl.oauthbearer.token.endpoint.url", self.token_url or "")
            if not all("=" in pair for pair in (self.extensions or "=").split(",")):
                raise SettingsError("sasl.oauthbearer.extensions takes NAME=VALUE[,NAME=VALUE]")
        elif not (self.username and self.password):
            raise SettingsError(f"{self.protocol} needs sasl.username and sasl.password")
        for name, path in given.items():
            if name.endswith(".location"):
                if name.startswith("ssl.") and not self.protocol.endswith("SSL"):
                    raise SettingsError(f"{name} needs security.protocol=SSL or SASL_SSL")
                if not os.path.isfile(path):
                    raise SettingsError(f"{name} does not name a file")
        self._check_registry(given)
        for name, value in self.tuning.items():
            _tuned(name, value)

    def _check_registry(self, given: Mapping[str, str]) -> None:
        if self.registry_login and ":" not in self.registry_login:
            raise SettingsError("basic.auth.user.info takes USER:PASSWORD")
        if given.get("auto.register.schemas", "true") not in ("true", "false"):
            raise SettingsError("auto.register.schemas must be true or false")
        has_key = any(name.startswith("schema.registry.ssl.key.") for name in given)
        if has_key and "schema.registry.ssl.certificate.location" not in given:
            raise SettingsError("the registry's key needs schema.registry.ssl.certificate.location")
        if not any(name.startswith("bearer.") for name in given):
            return
        if (source := given.get("bearer.auth.credentials.source", "")) not in BEARER_SOURCES:
            raise SettingsError(f"bearer.auth.credentials.source must be one of {', '.join(BEARER_SOURCES)}")
        if self.registry_login:
            raise SettingsError("the registry takes basic.auth.user.info or bearer.auth settings, not both")
        for name in BEARER_SOURCES[source]:
            if name not in given:
                raise SettingsError(f"{source} needs {name}")
        if url := given.get("bearer.auth.issuer.endpoint.url"):
            check_url("bearer.auth.issuer.endpoint.url", url)

    @property
    def grant(self) -> Grant:
        return Grant(self.token_url or "", self.client_id, self.client_secret, self.scope, self.https_ca_file)

    @property
    def registry_grant(self) -> Grant | None:
        names = ("credentials.source", "issuer.endpoint.url", "client.id", "client.secret", "scope")
        source, url, client, secret, scope = (self.registry.get(f"bearer.auth.{name}", "") for name in names)
        own = Grant(url, client, secret, scope, self.https_ca_file)
        return {"OAUTHBEARER": own, "SASL_OAUTHBEARER_INHERIT": self.grant}.get(source)

    @classmethod
    def load(cls, path: str | Path | None = None, environ: Mapping[str, str] = os.environ) -> "Security":
        """Read `path`, if given. Variables such as STREAMCP_KAFKA_SASL_PASSWORD override it."""
        attributes = PROPERTIES | REGISTRY_FIELDS
        known = [*attributes, *REGISTRY_PROPERTIES, *TUNING]
        given = read_properties(Path(path), known, environ) if path else {}
        for name in known:
            if value := environ.get("STREAMCP_KAFKA_" + name.upper().replace(".", "_")):
                given[name] = value
        for name in given.keys() & {"security.protocol", "sasl.mechanism", "bearer.auth.credentials.source"}:
            given[name] = given[name].upper()
        given["auto.register.schemas"] = given.get("auto.register.schemas", "").lower()
        tuning, registry = (
            {name: value for name in names if (value := given.pop(name, ""))}
            for names in (TUNING, REGISTRY_PROPERTIES)
        )
        fields = {attributes[name]: value for name, value in given.items()}
        return cls(**fields, tuning=tuning, registry=registry)

    def properties(self) -> dict[str, str]:
        """The brokers' settings that are given, secrets included, under librdkafka's names."""
        return {name: value for name, attribute in PROPERTIES.items() if (value := getattr(self, attribute))}

    def tuning_for(self, role: str) -> dict[str, str | int]:
        return {name: _tuned(name, value) for name, value in self.tuning.items() if TUNING[name][0] == role}

    def mask(self, text: str) -> str:
        registry_password = (self.registry_login or "").partition(":")[2]
        secrets = [self.password, self.key_password, self.client_secret, registry_password]
        secrets += [
            value for name, value in self.registry.items() if name.endswith(("password", "secret", "token"))
        ]
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            text = text.replace(secret, "***")
        return text


def check_url(name: str, url: str) -> None:
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or "@" in url:
        raise SettingsError(f"{name} must be an http:// or https:// address, with no user or password in it")


def _tuned(name: str, value: str) -> str | int:
    if name not in TUNING:
        raise SettingsError(f"{name} cannot be set; these can: {', '.join(TUNING)}")
    allowed = TUNING[name][1]
    if isinstance(allowed, range):
        if not (str(value).isdecimal() and int(value) in allowed):
            raise SettingsError(f"{name} must be a whole number from {allowed[0]} to {allowed[-1]}")
        return int(value)
    if allowed and value.lower() not in allowed:
        raise SettingsError(f"{name} must be one of {', '.join(allowed)}")
    return value.lower() if allowed else value
