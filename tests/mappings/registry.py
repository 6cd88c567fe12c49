"""Loopback HTTP services: a base class, and the part of the Schema Registry's REST API that the clients use."""

import json
import ssl
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from streamer.local.ports import LOOPBACK


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        service = self.server.service
        if not service.is_available:
            status, response = 503, {}
        elif self.headers.get("Authorization") != service.authorization:
            status, response = 401, {"error_code": 401, "error": "invalid_client"}
        else:
            status, response = service.handle_request(self.command, urlsplit(self.path), body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(response).encode())

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


class LoopbackService:
    """A JSON service with optional basic authentication, and TLS if it is given a trustme `certificate`."""

    def __init__(self, credentials="", certificate=None):
        self.is_available = True
        self.authorization = f"Basic {b64encode(credentials.encode()).decode()}" if credentials else None
        self._server = ThreadingHTTPServer((LOOPBACK, 0), _RequestHandler)
        self._server.service = self
        if certificate:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            certificate.configure_cert(context)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if certificate else 'http'}://{LOOPBACK}:{self._server.server_port}"

    def handle_request(self, method, url, body):
        """Return the status and the JSON value of the response."""
        raise NotImplementedError

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception_info):
        self._server.shutdown()
        self._server.server_close()


class LoopbackRegistry(LoopbackService):
    """Registers and serves schemas. A subject's versions are numbered from 1, and so are the ids."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._schemas = []
        self._ids_by_subject = {}

    def handle_request(self, method, url, body):
        match method, list(map(unquote, url.path.split("/")[1:])):
            case "POST", ["subjects", subject, *_]:
                return 200, self.register_schema(subject, json.loads(body))
            case "GET", ["subjects", subject, "versions", version]:
                return 200, self._describe_schema(self._ids_by_subject[subject][int(version) - 1], url.query)
            case "GET", ["schemas", "ids", schema_id] if 0 < int(schema_id) <= len(self._schemas):
                return 200, self._describe_schema(int(schema_id), url.query)
            case "GET", ["schemas", "ids", _]:
                return 404, {"error_code": 40403, "message": "Schema not found"}
            case "GET", ["schemas", "types"]:
                return 200, ["JSON", "PROTOBUF", "AVRO"]
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

    def register_schema(self, subject, request):
        schema = {name: request[name] for name in ("schema", "schemaType", "references") if request.get(name)}
        if schema.get("schemaType") == "AVRO":
            del schema["schemaType"]  # The registry omits the default.
        if schema not in self._schemas:
            self._schemas.append(schema)
        schema_id = self._schemas.index(schema) + 1
        subject_ids = self._ids_by_subject.setdefault(subject, [])
        if schema_id not in subject_ids:
            subject_ids.append(schema_id)
        return schema | {"id": schema_id, "subject": subject, "version": subject_ids.index(schema_id) + 1}

    def _describe_schema(self, schema_id, query):
        schema = self._schemas[schema_id - 1]
        if schema.get("schemaType") == "PROTOBUF" and "format=serialized" not in query:
            return schema | {"schema": 'syntax = "proto3";'}  # By default, the registry answers with .proto text.
        return schema
