"""Find a cluster's auth token, and build the errors for failing to connect. It imports no Ray."""

import os
from pathlib import Path
from typing import NamedTuple

from mrframe.errors import WorkerError

CONNECT_SECONDS = 5  # Ray itself would retry a dead address for minutes
_GET_TOKEN = (
    "run `ray get-auth-token` on the head node, and put the token in RAY_AUTH_TOKEN or "
    "~/.ray/auth_token here"
)
_NO_AUTHENTICATION = "if the cluster has no authentication, set RAY_AUTH_MODE=disabled"


class Token(NamedTuple):
    """A Ray authentication token, and where it was found."""

    secret: str
    origin: str  # for messages, which never show the secret


def is_jobs_address(address: str | None) -> bool:
    return (address or "").lower().startswith(("http://", "https://"))


def find_token() -> Token | None:
    """Look for the token where Ray does, in Ray's order."""
    if os.environ.get("RAY_AUTH_MODE", "token").lower() != "token":
        return None
    if secret := os.environ.get("RAY_AUTH_TOKEN", "").strip():
        return Token(secret, "RAY_AUTH_TOKEN")
    named = os.environ.get("RAY_AUTH_TOKEN_PATH")
    path = Path(named or "~/.ray/auth_token").expanduser()
    try:
        secret = path.read_text(errors="replace").strip()
    except OSError as error:
        if named or not isinstance(error, FileNotFoundError):
            raise WorkerError(f"cannot read the token in {path}: {error.strerror}") from None
    return Token(secret, str(path)) if secret else None


def refused(address: str, token: Token | None) -> WorkerError:
    if token is not None:
        return WorkerError(f"Ray at {address} refused the token in {token.origin}: {_GET_TOKEN}")
    if os.environ.get("RAY_AUTH_MODE", "token").lower() != "token":
        return WorkerError(f"Ray at {address} needs a token: unset RAY_AUTH_MODE, {_GET_TOKEN}")
    return WorkerError(f"no token for Ray at {address}: {_GET_TOKEN}; {_NO_AUTHENTICATION}")


def takes_no_token(address: str) -> WorkerError:
    return WorkerError(
        f"Ray at {address} has no authentication, so anyone who can reach it can run code there; "
        "to use it all the same, set RAY_AUTH_MODE=disabled"
    )


def unreachable(address: str, error: object) -> WorkerError:
    reason = getattr(error, "strerror", None) or error
    return WorkerError(
        f"cannot reach Ray at {address}: {reason}; check that the cluster is up, and the address"
    )


def mismatch(address: str, what: str, theirs: str, ours: str) -> WorkerError:
    return WorkerError(
        f"the cluster at {address} runs {what} {theirs}, but this machine has {what} {ours}; "
        "install the same version on both"
    )
