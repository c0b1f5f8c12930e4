"""A client's properties file, as librdkafka's users and Java's write it."""

import logging
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from streamcp.errors import SettingsError

log = logging.getLogger(__name__)

ALIASES = {
    "sasl.mechanisms": "sasl.mechanism",
    "compression.codec": "compression.type",
    "schema.registry.basic.auth.user.info": "basic.auth.user.info",
    "schema.registry.ssl.ca.location": "https.ca.location",
    "sasl.oauthbearer.client.credentials.client.id": "sasl.oauthbearer.client.id",
    "sasl.oauthbearer.client.credentials.client.secret": "sasl.oauthbearer.client.secret",
}
JAAS_OPTIONS = {
    "username": "sasl.username",
    "password": "sasl.password",
    "clientId": "sasl.oauthbearer.client.id",
    "clientSecret": "sasl.oauthbearer.client.secret",
    "scope": "sasl.oauthbearer.scope",
}
# Shared files hold these too. The service has its own, from its flags or for the sake of its timeouts.
IGNORED = (
    "acks",
    "bootstrap.servers",
    "client.dns.lookup",
    "linger.ms",
    "request.timeout.ms",
    "retry.backoff.ms",
    "sasl.login.callback.handler.class",
    "session.timeout.ms",
)
# These are accepted where they ask for what the service does anyway.
FIXED = {
    "basic.auth.credentials.source": "user_info",
    "enable.auto.commit": "false",
    "enable.idempotence": "true",
    "isolation.level": "read_committed",
    "sasl.oauthbearer.method": "oidc",
    "ssl.endpoint.identification.algorithm": "https",
}
_JAAS_OPTION = re.compile(r"""\b(\w+)\s*=\s*(["'])((?:\\.|(?!\2)[^\\])*)\2""")
_PLACEHOLDER = re.compile(r"\$\{(\w+):([^}]*)\}|^\$\{([A-Z_][A-Z0-9_]*)\}$")
# Anything else before an equals sign could be the first half of a secret on a line of its own.
_PROPERTY_NAME = re.compile(r"[a-z]+(\.[a-z]+)+|retries|partitioner|debug")


def read_properties(path: Path, known: Collection[str], environ: Mapping[str, str]) -> dict[str, str]:
    given: dict[str, str] = {}
    for number, written, value in _lines(path):
        name, where = ALIASES.get(written, written), f"{path}, line {number}"
        if name == "sasl.jaas.config":
            given |= _jaas_options(value, where, environ)
        elif name in known:
            given[name] = _resolved(value or "", where, environ)
        elif name in IGNORED:
            log.info("%s: %s is not read from this file", where, name)
        elif name in FIXED:
            if (value or "").lower() != FIXED[name]:
                raise SettingsError(f"{where}: {name} can only be {FIXED[name]}")
        else:
            what = name if value is not None and _PROPERTY_NAME.fullmatch(name) else "this"
            if name.startswith(("ssl.truststore.", "ssl.keystore.")):
                known = [each for each in known if each.startswith("ssl.")]
                what += " is for Java's key stores, so export them as PEM files: it"
            raise SettingsError(f"{where}: {what} cannot be set; these can: {', '.join(known)}")
    return given


def _lines(path: Path) -> Iterator[tuple[int, str, str | None]]:
    try:
        lines = enumerate(path.read_text(encoding="utf-8-sig").split("\n"), 1)
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8 text") from None
    for number, line in lines:
        name, equals, value = (part.strip() for part in line.partition("="))
        while name == "sasl.jaas.config" and value.endswith("\\"):
            value = value[:-1] + next(lines, (0, ""))[1].strip()
        if line.strip() and not name.startswith(("#", "!")):
            yield number, name, value if equals else None


def _jaas_options(text: str | None, where: str, environ: Mapping[str, str]) -> dict[str, str]:
    if _PLACEHOLDER.fullmatch(text or ""):
        text = _resolved(text or "", where, environ)
    given, extensions = {}, []
    for option, _, quoted in _JAAS_OPTION.findall(text or ""):
        value = _resolved(re.sub(r"\\(.)", r"\1", quoted), where, environ)
        if option in JAAS_OPTIONS:
            given[JAAS_OPTIONS[option]] = value
        elif option.startswith("extension_"):
            extensions.append(f"{option.removeprefix('extension_')}={value}")
    return given | ({"sasl.oauthbearer.extensions": ",".join(extensions)} if extensions else {})


def _resolved(value: str, where: str, environ: Mapping[str, str]) -> str:
    """Fills in `${env:NAME}` and `${file:PATH:KEY}`, as Kafka's config providers do, or a lone `${NAME}`."""

    def look_up(match: re.Match[str]) -> str:
        provider, key = match[1] or "env", match[2] or match[3] or ""
        if provider == "env":
            found, lack = environ.get(key), f"the variable {key} is not set"
        elif provider == "file" and ":" in key:
            path, _, key = key.rpartition(":")
            found = {name: value for _, name, value in _lines(Path(path))}.get(key)
            lack = f"{path} has no {key}"
        else:
            found, lack = None, "only ${env:NAME} and ${file:PATH:KEY} can be filled in"
        if not found:
            raise SettingsError(f"{where}: {lack}")
        return found

    return _PLACEHOLDER.sub(look_up, value)
