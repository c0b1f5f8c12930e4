"""Access tokens for brokers and the registry, by the client credentials grant (RFC 6749, section 4.4)."""

import base64
import ssl
import threading
import time
import urllib.error
import urllib.request
from http import HTTPStatus
from http.client import HTTPException
from urllib.parse import urlencode

import orjson

from streamcp_connectors.kafka.port import CONNECT_SECONDS, ClientError, ServiceError
from streamcp_connectors.kafka.security import Grant

# A token is replaced after this share of its life. One whose life is not stated is taken to last a minute.
RENEW_AFTER = 0.75
DEFAULT_SECONDS = 60


class TokenSource:
    def __init__(self, grant: Grant) -> None:
        self._grant = grant
        self._lock = threading.Lock()
        self._token, self._renew_at = "", 0.0

    def token(self) -> str:
        with self._lock:
            if not self._token or time.monotonic() >= self._renew_at:
                self._token, seconds = self._fetch()
                self._renew_at = time.monotonic() + RENEW_AFTER * seconds
            return self._token

    def _fetch(self) -> tuple[str, float]:
        grant = self._grant
        form = {"grant_type": "client_credentials"} | ({"scope": grant.scope} if grant.scope else {})
        request = urllib.request.Request(grant.url, urlencode(form).encode())
        # Not percent-encoded, since librdkafka and, by default, Java's client send them as they are.
        login = base64.b64encode(f"{grant.client_id}:{grant.client_secret}".encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {login}")
        try:
            context = ssl.create_default_context(cafile=grant.ca_file)
            with urllib.request.urlopen(request, timeout=CONNECT_SECONDS, context=context) as response:
                answer = orjson.loads(response.read(1 << 20))
            return str(answer["access_token"]), float(answer.get("expires_in", DEFAULT_SECONDS))
        except urllib.error.HTTPError as error:
            error.close()
            if error.code < HTTPStatus.INTERNAL_SERVER_ERROR and error.code != HTTPStatus.TOO_MANY_REQUESTS:
                raise ServiceError(
                    f"the token endpoint answered {error.code}: check its address, and the client's id, "
                    "secret and scope"
                ) from None
            raise ClientError(f"the token endpoint answered {error.code}") from None
        except (OSError, HTTPException) as error:
            raise ClientError(f"cannot reach the token endpoint: {error}") from None
        except (ValueError, KeyError, TypeError):
            raise ServiceError("the token endpoint's answer holds no access_token") from None
