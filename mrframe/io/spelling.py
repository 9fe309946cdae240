"""One Python value as text, or as strict JSON."""

import json
import math
from decimal import Decimal
from typing import Any


def text_value(value: Any) -> str:
    if isinstance(value, bool | list | dict):
        return json_value(value)
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def json_value(value: Any) -> str:
    """A decimal keeps every digit."""
    if isinstance(value, dict):
        fields = (f"{json_value(str(key))}: {json_value(item)}" for key, item in value.items())
        return "{" + ", ".join(fields) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(json_value, value)) + "]"
    if isinstance(value, Decimal):
        return str(value)
    plain = isinstance(value, int | None) or (isinstance(value, float) and math.isfinite(value))
    return json.dumps(value if plain else text_value(value), ensure_ascii=False)
