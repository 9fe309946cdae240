"""Open Amazon S3, or a store that speaks its protocol, with limits that suit large jobs."""

import os
import pickle
import time
from functools import lru_cache
from typing import Any

import pyarrow as pa
from pyarrow import fs

CONNECT_SECONDS = 10
SILENT_SECONDS = 120  # Arrow's own 3 s would end the copying of any large object
ATTEMPTS = 10  # with pauses that double: 25 s in all, for a bucket to stop throttling
FIRST_PAUSE = 0.05  # as in AWS's own strategy


class S3Store(fs.S3FileSystem):  # type: ignore[misc]
    """Arrow's S3 file system with longer timeouts and more retries, which survive pickling."""

    def __init__(self, options: dict[str, Any]) -> None:
        patience = {"connect_timeout": CONNECT_SECONDS, "request_timeout": SILENT_SECONDS}
        retries = fs.AwsDefaultS3RetryStrategy(ATTEMPTS)
        super().__init__(**options | patience, retry_strategy=retries)
        self._options = options

    def __reduce__(self) -> tuple[Any, ...]:
        return _store, (self._options,)


class RetryingReader:
    """An object's stream that tries short reads again.

    Arrow receives even an error into the reader's buffer. If that is too short to hold it, a
    request that was only throttled fails as something else, and is not tried again.
    """

    def __init__(self, stream: pa.NativeFile) -> None:
        self._stream = stream

    def read_buffer(self, size: int) -> pa.Buffer:
        for attempt in range(1, ATTEMPTS):
            try:
                return self._stream.read_buffer(size)
            except OSError as error:
                if "Failed to flush response stream" not in str(error):
                    raise
                time.sleep(FIRST_PAUSE * 2 ** (attempt - 1))
        return self._stream.read_buffer(size)

    def read(self, size: int) -> bytes:
        return bytes(self.read_buffer(size))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def from_environment(bucket: str) -> S3Store:
    """The store that AWS's variables describe. The driver reads them, for every worker."""
    variable = os.environ.get
    endpoint = variable("AWS_ENDPOINT_URL_S3") or variable("AWS_ENDPOINT_URL")
    region = variable("AWS_REGION") or variable("AWS_DEFAULT_REGION")
    return _store(
        {
            "access_key": variable("AWS_ACCESS_KEY_ID"),
            "secret_key": variable("AWS_SECRET_ACCESS_KEY"),
            "session_token": variable("AWS_SESSION_TOKEN"),
            "region": (region or "us-east-1") if endpoint else _region_of(bucket, region),
            "endpoint_override": endpoint,
        }
    )


def with_retries(store: fs.S3FileSystem) -> S3Store:
    return _store(store.__reduce__()[1][0])


def _store(options: dict[str, Any]) -> S3Store:
    """A cached store, which keeps its connections. Making one waits for all requests under way."""
    settings = [(name, value) for name, value in os.environ.items() if name.startswith("AWS_")]
    return _cached_store(pickle.dumps(options), os.getpid(), tuple(settings))


@lru_cache(maxsize=8)
def _cached_store(options: bytes, *_: object) -> S3Store:
    return S3Store(pickle.loads(options))


@lru_cache(maxsize=64)
def _region_of(bucket: str, callers: str | None) -> str:
    """The bucket's region; or the caller's if S3 cannot be asked, as from a private network."""
    try:
        return str(fs.resolve_s3_region(bucket))
    except OSError:
        if not callers:
            raise
        return callers
