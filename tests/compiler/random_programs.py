"""Seeded random functions in the compiled subset, as source."""

import random
import re

from tests.compiler.oracle import NAMES

# A capital letter stands for an expression: Int, Float, Text, Bool, List of texts, or Any of them.
FORMS = {
    "I": """I + I; I - I; I * I; I // I; I % I; -I; abs(I); I & 7; I >> 1; len(T); len(L); int(F)
        int(T); round(F); T.find(T); T.count("a"); min(I, I); max(I, 0); sum(len(w) for w in L)
        (I if B else I); B + B; SIZES.get(T, I); twice(I); ord(T[:1] or "a"); math.floor(F)""",
    "F": """F + F; F - I; F * F; I / I; F / F; F // F; F % F; -F; abs(F); float(I); float(T)
        round(F, 2); math.sqrt(F); math.log(F); max(F, F); min(F, I); (F if B else I); F ** 2
        sum([F, F, F]); twice(F); (F or 1.5)""",
    "T": """T + T; T[I:]; T[:I]; T[I]; T.lower(); T.upper(); T.strip(); T.rstrip(",c")
        str(I); str(F)
        L[0]; L[-1]; "-".join(L); T.replace("a", T); T.partition(" ")[2]; (T or T); (T if B else T)
        max(L, key=len, default=""); twice(T); "{}:{:>3}".format(I, T); "%.1f" % F; min(T, T)
        re.sub(r"\\s+", "_", T); (m[1] if (m := PAIR.search(T)) else "")""",
    "B": """I < I; F <= F; I == F; F != F; T == T; T < T; T in T; T in L; T in SIZES; not A
        (B and B); (B or B); 0 <= I < 9; T.isalpha(); T.isdigit(); T.startswith(T); A is None
        (I, T) < (I, T); any(w > T for w in L); bool(PAIR.match(T)); math.isnan(F)""",
    "L": """T.split(); T.split(","); T.split(" ", 1); L[1:]; L + L; sorted(L); [T, T]; list(T[:4])
        [w.upper() for w in L]; [w for w in L if len(w) > I]; re.findall(r"[a-z]+", T)
        re.findall(r"\\d\\d?", T)""",
    "A": "I; F; T; B; None; (A, A); (I if B else None); (B and T); SIZES.get(T)",
}
LEAVES = {
    "I": ["i", "j", "0", "1", "3", "-2"],
    "F": ["x", "y", "0.5", "-3.0"],
    "T": ["s", "t", "s", '"a"', '" "', '"12"'],
    "B": ["True", "i > j"],
    "L": ["s.split()", "t.split(',')"],
    "A": ["i", "s", "x", "None"],
}
VARIABLES = {"I": "ij", "F": "xy", "T": "st"}
PRELUDE = """
import math, re
SIZES = {"a": 1, "fig": 3, "b": -1, "é": 2**40, "one": 0, "two": 2, "c": 9}
PAIR = re.compile(r"(\\w+)[ ,=](\\w*)")
def twice(value, times=2):
    return value * times
"""


def expression(rng, kind, depth):
    if depth == 0 or rng.random() < 0.15:
        return f"({rng.choice(LEAVES[kind])})"
    forms = [form.strip() for form in re.split("[;\n]", FORMS[kind])]
    if depth < 3:  # Python allows no := in a comprehension's iterable
        forms = [form for form in forms if ":=" not in form]
    form = rng.choice(forms)
    return "(" + re.sub(r"\b[IFTBLA]\b", lambda m: expression(rng, m[0], depth - 1), form) + ")"


def block(rng, depth, gives):
    """Some statements. `gives` is "return" or "yield"."""

    def inner():
        return ["    " + line for line in block(rng, depth - 1, gives)]

    def value(kind, size=2):
        return expression(rng, kind, size)

    lines = []
    for _ in range(rng.randint(1, 2)):
        kind = rng.choice("IFT")
        name = rng.choice(VARIABLES[kind])
        match rng.randrange(9 if depth else 3):
            case 0:
                lines += [f"{name} = {value(kind, 3)}"]
            case 1:
                lines += [f"{name} += {value(kind) if kind != 'T' else value(kind) + '[:3]'}"]
            case 2:
                lines += [f"if {value('B')}:", f"    {gives} {value('A')}"]
            case 3:
                lines += [f"if {value('B')}:", *inner(), "else:", *inner()]
            case 4:
                lines += ["try:", *inner(), "except (ValueError, ZeroDivisionError):", *inner()]
            case 5:
                ending = rng.choice(["break", "continue"])
                lines += [f"for t in {value('L', 1)}[:4]:", f"    if {value('B', 1)}:"]
                lines += [f"        {ending}", *inner()]
            case 6:
                lines += [f"for j in range({value('I', 1)} % 4):", *inner()]
            case 7:
                lines += [f"s, t = {rng.choice([value('L'), 't, s'])}"]
            case 8:
                lines += [
                    "k = 0",
                    f"while k < 3 and {value('B', 1)}:",
                    "    k += 1",
                    f"    i += {value('I', 1)}",
                ]
    return lines


def random_function(seed):
    """Its source, and the function. Half of them are generators."""
    rng = random.Random(seed)
    gives = rng.choice(["return", "yield"])
    body = [
        f"{NAMES} = record",
        *block(rng, 2, gives),
        f"{gives} {expression(rng, 'A', 2)}, i, x, s",
    ]
    source = PRELUDE + "\n    ".join(["def function(record):", *body])
    exec(source, scope := {})
    return source, scope["function"]
