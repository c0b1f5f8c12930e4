"""Loopback stand-ins for a schema registry and an OAuth token endpoint."""

import base64
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import orjson


class StandIn:
    """`answer` gives a status and a JSON value. `login` is the Basic credentials that it insists on."""

    login = None

    def __init__(self):
        stand_in = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                sent = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
                parts = urlsplit(self.path)
                status, value = 401, {"error_code": 401, "message": "Unauthorized"}
                if stand_in.login in (None, sent):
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
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class RegistryStandIn(StandIn):
    """The calls of Confluent's API that its own serializers and the service make."""

    def __init__(self):
        super().__init__()
        self.schemas, self.subjects, self.is_down = [], {}, False

    def answer(self, path, query, body):
        if self.is_down:
            return 503, {"error_code": 50301, "message": "Unavailable"}
        if match := re.fullmatch(r"/subjects/(.+?)(/versions)?", path) if body else None:
            schema = orjson.loads(body)
            self.schemas += [] if schema in self.schemas else [schema]
            self.subjects[match[1]] = self.schemas.index(schema) + 1
            return 200, {"subject": match[1], "version": 1, "id": self.subjects[match[1]]} | schema
        if match := re.fullmatch(r"/subjects/(.+)/versions/\d+", path):
            number = self.subjects[match[1]]
            return 200, {"subject": match[1], "version": 1, "id": number} | self._schema(number, query)
        if match := re.fullmatch(r"/schemas/ids/(\d{1,9})", path):
            if not 0 < int(match[1]) <= len(self.schemas):
                return 404, {"error_code": 40403, "message": "Schema not found"}
            return 200, self._schema(int(match[1]), query)
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

    def _schema(self, number, query):
        schema = dict(self.schemas[number - 1])
        if schema.get("schemaType") == "AVRO":
            del schema["schemaType"]
        elif schema.get("schemaType") == "PROTOBUF" and query.get("format") != ["serialized"]:
            schema["schema"] = 'syntax = "proto3";'  # A real one gives .proto text unless asked.
        return schema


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
