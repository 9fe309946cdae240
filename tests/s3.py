"""moto's S3 on loopback, behind a rule by which a test can delay or fail any request."""

import itertools
import logging
import os
import threading
from types import SimpleNamespace
from typing import NamedTuple
from urllib.parse import parse_qs

import pytest

_BUCKETS = itertools.count()
CODES = {403: "AccessDenied", 503: "SlowDown"}


class Request(NamedTuple):
    method: str
    path: str
    query: str
    copies: bool

    @property
    def key(self):
        """The object's name or, for a listing, the prefix."""
        return self.path[1:].partition("/")[2] or parse_qs(self.query).get("prefix", [""])[0]

    @property
    def changes(self):
        return self.method not in ("GET", "HEAD")


@pytest.fixture(scope="session")
def s3_server():
    """`rule(request)` gives the status to fail with, or None. `seen` lists the requests."""
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    moto, one_at_a_time = DomainDispatcherApplication(create_backend_app), threading.Lock()
    state = SimpleNamespace(rule=lambda request: None, seen=[])

    def application(environ, respond):
        parts = (environ[name] for name in ("REQUEST_METHOD", "PATH_INFO", "QUERY_STRING"))
        state.seen.append(request := Request(*parts, "HTTP_X_AMZ_COPY_SOURCE" in environ))
        if (status := state.rule(request)) is None:
            with one_at_a_time:
                return list(moto(environ, respond))
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        respond(f"{status} {CODES[status]}", [("Content-Type", "application/xml")])
        return [f"<Error><Code>{CODES[status]}</Code><Message>No</Message></Error>".encode()]

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    state.endpoint = f"http://127.0.0.1:{server.server_port}"
    yield state
    server.shutdown()


@pytest.fixture
def s3(s3_server, monkeypatch):
    """A new bucket, and the environment that leads to it."""
    from pyarrow import fs

    for name in [name for name in os.environ if name.startswith("AWS_") or "proxy" in name.lower()]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": s3_server.endpoint,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_REGION": "us-east-1",
    }.items():
        monkeypatch.setenv(name, value)
    store = fs.S3FileSystem(
        access_key="test",
        secret_key="test",
        region="us-east-1",
        endpoint_override=s3_server.endpoint,
        allow_bucket_creation=True,
    )
    s3_server.rule = lambda request: None
    store.create_dir(bucket := f"bucket-{next(_BUCKETS)}")
    s3_server.seen.clear()

    def put(name, data):
        with store.open_output_stream(f"{bucket}/{name}", compression=None) as stream:
            stream.write(data)

    def names():
        listed = store.get_file_info(fs.FileSelector(bucket, recursive=True))
        return sorted(info.path[len(bucket) + 1 :] for info in listed if info.is_file)

    return SimpleNamespace(
        uri=f"s3://{bucket}", put=put, names=names, store=store, server=s3_server
    )
