"""The functions on text in which Arrow's own differ from Python's."""

from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from mrframe.kernels import columns

_LAST_CASED, _SURROGATES = 0x1E943, range(0xD800, 0xE000)


def with_case(text: pa.Array, *, method: str) -> pa.Array:
    """`str.lower` or `str.upper`. Python takes the few rows that Arrow would get wrong."""
    _require_text(text)
    if columns.own_spans(text)[0].max(initial=0) < 0x80:
        return pc.call_function(f"ascii_{method}", [text])
    result = pc.call_function(f"utf8_{method}", [text])
    special = pc.match_substring_regex(text, _special_letters(method)).fill_null(False)
    exact = [getattr(one, method)() for one in text.filter(special).to_pylist()]
    return pc.replace_with_mask(result, special, pa.array(exact, text.type)) if exact else result


def length(text: pa.Array) -> pa.Array:
    return pc.utf8_length(_require_text(text)).cast(pa.int64())


def split_words(text: pa.Array) -> pa.Array:
    """Arrow gives an empty word for space at either end, and for empty text."""
    trimmed = pc.utf8_trim_whitespace(_require_text(text))
    words = pc.utf8_split_whitespace(trimmed)
    return pc.if_else(pc.equal(trimmed, ""), pa.scalar([], words.type), words)


def _require_text(text: pa.Array) -> pa.Array:
    if not columns.is_text(text.type):
        raise pa.ArrowTypeError(f"it takes text, not {columns.decoded(text.type)}")
    return text


@cache
def _special_letters(method: str) -> str:
    """A pattern for the letters that Python maps otherwise; sigma's case depends on its place."""
    letters = [chr(code) for code in range(0x80, _LAST_CASED + 1) if code not in _SURROGATES]
    arrows = pc.call_function(f"utf8_{method}", [pa.array(letters)]).to_pylist()
    pairs = zip(letters, arrows, strict=True)
    special = "".join(one for one, mapped in pairs if getattr(one, method)() != mapped)
    return f"[{special}{'Σ' * (method == 'lower')}]"
