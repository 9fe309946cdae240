import sys
import unicodedata

import pyarrow as pa

from mrframe.operators.clean_keys import cleaned


def test_every_character_at_either_end_and_inside():
    spaces = [c for c in map(chr, range(sys.maxunicode + 1)) if c.isspace()]
    characters = [*map(chr, range(0x400)), *spaces, "\u212b", "\U0001d15e"]
    keys = [form.format(c) for c in characters for form in ("{}", "{}e", "e{}", "e{}e")]
    expected = [unicodedata.normalize("NFC", key).strip() for key in keys]
    assert cleaned(pa.array(["sliced off ", *keys])[1:]).to_pylist() == expected
