"""Loopback stand-ins for a schema registry and an OAuth token endpoint."""

import base64
import re
import threading
import time
import uuid
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import orjson


class StandIn:
    """`answer` gives a status and a JSON value. It insists on the Basic `login`, or on one of `bearers`."""

    login = bearers = None

    def __init__(self, tls=None):
        stand_in = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                scheme, _, sent = self.headers.get("Authorization", "").partition(" ")
                sent = base64.b64decode(sent).decode() if scheme == "Basic" else sent
                stand_in.headers = self.headers
                parts = urlsplit(self.path)
                status, value = 401, {"error_code": 401, "message": "Unauthorized"}
                if stand_in.login in (None, sent) and (stand_in.bearers is None or sent in stand_in.bearers):
                    status, value = stand_in.answer(unquote(parts.path), parse_qs(parts.query), body)
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(text := orjson.dumps(value))))
                self.end_headers()
                self.wfile.write(text)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class RegistryStandIn(StandIn):
    """The calls of Confluent's API that its own serializers and the service make.

    Ids count within a context. `refuse` may answer a call first, given its path and body.
    """

    def __init__(self, tls=None):
        super().__init__(tls)
        self.contexts, self.subjects, self.is_down = defaultdict(list), defaultdict(list), False
        self.refuse = lambda path, body: None

    def answer(self, path, query, body):
        if self.is_down:
            return 503, {"error_code": 50301, "message": "Unavailable"}
        if status := self.refuse(path, body):
            return status, {"error_code": 100 * status + 1, "message": "Refused"}
        try:
            return self._answer(path, query, body)
        except (LookupError, ValueError):
            return 404, {"error_code": 40403, "message": "Schema not found"}

    def add(self, subject, schema):
        schemas = self.contexts[context_of(subject)]
        schemas += [] if schema in schemas else [schema]
        number, versions = schemas.index(schema) + 1, self.subjects[subject]
        versions += [] if number in versions else [number]
        return number

    def _answer(self, path, query, body):
        if match := re.fullmatch(r"/subjects/(.+?)(/versions)?", path) if body else None:
            if match[2]:
                self.add(match[1], orjson.loads(body))
            number = self.contexts[context_of(match[1])].index(orjson.loads(body)) + 1
            self.subjects.get(match[1], []).index(number)
            return 200, self._schema(match[1], number, {"format": ["serialized"]})
        if match := re.fullmatch(r"/subjects/(.+)/versions/(\d+|latest)", path):
            versions = self.subjects.get(match[1], [])
            return 200, self._schema(
                match[1], versions[-1 if match[2] == "latest" else int(match[2]) - 1], query
            )
        if match := re.fullmatch(r"/schemas/guids/(.+)", path):
            return 200, self._schema("", uuid.UUID(match[1]).int, query)
        if match := re.fullmatch(r"/schemas/ids/(\d{1,9})(/versions)?", path):
            number, (asked,) = int(match[1]), query.get("subject", [""])
            owners = [context + asked for context in self.contexts]
            subject = next((each for each in owners if number in self.subjects.get(each, ())), "")
            schema = self._schema(subject, number, query)
            return 200, [{"subject": subject, "version": 1}] if match[2] else schema
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

    def _schema(self, subject, number, query):
        schema = dict(dict(enumerate(self.contexts[context_of(subject)], 1))[number])
        if schema.get("schemaType") == "AVRO":
            del schema["schemaType"]
        elif schema.get("schemaType") == "PROTOBUF" and query.get("format") != ["serialized"]:
            schema["schema"] = 'syntax = "proto3";'  # A real one gives .proto text unless asked.
        return schema | {"subject": subject, "version": 1, "id": number, "guid": str(uuid.UUID(int=number))}


def context_of(subject):
    return subject[: subject.rfind(":") + 1]


class TokenStandIn(StandIn):
    def __init__(self, subject, secret, seconds=600):
        super().__init__()
        self.login, self.subject, self.seconds, self.tokens = f"{subject}:{secret}", subject, seconds, []

    def answer(self, path, query, body):
        if parse_qs(body.decode()) != {"grant_type": ["client_credentials"], "scope": ["kafka"]}:
            return 400, {"error": "invalid_request"}
        claims = {"sub": self.subject, "iat": int(time.time()) - 1, "exp": int(time.time()) + self.seconds}
        parts = [base64.urlsafe_b64encode(orjson.dumps(each)).decode() for each in ({"alg": "none"}, claims)]
        self.tokens.append(".".join([*parts, ""]).replace("=", ""))
        return 200, {"access_token": self.tokens[-1], "token_type": "Bearer", "expires_in": self.seconds}
