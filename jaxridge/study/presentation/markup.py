"""Numbers and users' text, as they are written into each output format."""

import math
import re
import unicodedata
from collections.abc import Callable
from typing import Any

import pandas as pd

SYMBOLS = {"rho": "ρ", "sigma": "σ", "beta": "β"}

_LATEX = {
    **{character: "\\" + character for character in "#$%&_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # or a `\\` before would take them
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
    "²": r"\textsuperscript{2}",
    **{
        unicodedata.lookup(f"GREEK SMALL LETTER {name.replace('lambda', 'lamda')}"): f"$\\{name}$"
        for name in (
            *("alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "iota"),
            *("kappa", "lambda", "mu", "nu", "xi", "pi", "rho", "sigma", "tau", "upsilon"),
            *("phi", "chi", "psi", "omega"),
        )
    },
}
_MATH = re.compile(r"(\$[^$]+\$)")
_ACCENTED = re.compile("[À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿıİŁłŒœŠšŽžČčŞşĞğ]")  # what pdfLaTeX sets unaided


def number(value: float, digits: int = 4) -> str:
    """A figure to so many significant digits, and without an exponent if that is as short."""
    if not math.isfinite(value):
        return "NaN"
    if 10 ** (digits - 1) <= abs(float(f"{value:.{digits}g}")) < 1e6:
        return f"{value:.0f}"
    return f"{value:z#.{digits}g}".replace(".e", "e").removesuffix(".")


def latex_number(text: str) -> str:
    """A number with true minus signs and powers of ten, in a form that bold and italic reach."""
    powers = re.sub(r"e\+?(-?)0*(\d+)", r"$\\times$10\\textsuperscript{\1\2}", text)
    return powers.replace("-", "$-$")


def level_text(level: Any) -> str:
    """A factor's level, or a dash where the factor does not apply."""
    if pd.isna(level):
        return "-"
    return f"{level:.12g}" if isinstance(level, float) else str(level)


def symbol(factor: str) -> str:
    """A factor as a heading shows it."""
    return SYMBOLS.get(factor, factor)


def settings_text(levels: pd.Series) -> str:
    """The levels that apply, as in "n = 20, ρ = 0.9"."""
    return ", ".join(f"{symbol(str(k))} = {level_text(v)}" for k, v in levels.dropna().items())


def with_math(escape: Callable[[str], str], text: str) -> str:
    """Escape text, but for the mathematics in it between dollar signs."""
    parts = _MATH.split(" ".join(text.split()))
    # The full stops keep the spaces beside the mathematics.
    return "".join(part if i % 2 else escape(f".{part}.")[1:-1] for i, part in enumerate(parts))


def printed_width(text: str, math: bool) -> float:
    """About how many digits wide the text is. A capital is up to twice as wide as a digit."""
    if math:
        text = _MATH.sub(lambda found: re.sub(r"\\[a-zA-Z]+|[${}^_]", "", found[0]) + "m", text)
    return len(text) + 0.9 * sum(map(str.isupper, text))


def latex_text(text: str) -> str:
    """Text that pdfLaTeX sets as it stands. A character that it lacks appears as its code point."""

    def escaped(character: str) -> str:
        settable = character.isascii() and character.isprintable() or _ACCENTED.match(character)
        return _LATEX.get(character, character if settable else f"(U+{ord(character):04X})")

    return "".join(map(escaped, " ".join(text.split())))


def markdown_text(text: str) -> str:
    """Text that stays text, in one cell of a Markdown table."""
    return re.sub(r"[\\`*_\[\]<>|&$~#!]", r"\\\g<0>", " ".join(text.split()))


def to_csv(frame: pd.DataFrame) -> str:
    """CSV in which no text starts like a formula, which a spreadsheet would run."""

    def inert(value: Any) -> Any:
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula else value

    frame = frame.rename(columns=inert)
    texts = frame.select_dtypes(exclude=["number", "bool"])
    return frame.assign(**texts.map(inert)).to_csv(index=False, lineterminator="\n")
