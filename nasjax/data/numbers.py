"""Numbers as spreadsheets write them. A whole column shares one convention, and a doubtful one is refused."""

import re

import numpy as np

from nasjax.errors import InputError

_MISSING = {"", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "-", "inf", "+inf", "-inf", "infinity", "-infinity"}
_CLEANING = str.maketrans({"\u2212": "-", "\u00a0": " ", "\u202f": " ", "\u2019": " ", "'": " "})


def _pattern(point: str, group: str) -> re.Pattern[str]:
    whole = rf"([0-9]+|[1-9][0-9]{{0,2}}([{group} ][0-9]{{3}})+)"
    return re.compile(rf"[+-]?({whole}([{point}][0-9]*)?|[{point}][0-9]+)(e[+-]?[0-9]+)?")


_CONVENTIONS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def read_numbers(cells: list[str], lines: list[int], name: str, delimiter: str) -> np.ndarray:
    """float64 values, with NaN for the missing. `93.5%` is 93.5."""
    texts = {index: cell.translate(_CLEANING).strip().lower() for index, cell in enumerate(cells)}
    texts = {index: text for index, text in texts.items() if text not in _MISSING}
    percent = {text.endswith("%"): index for index, text in texts.items()}
    if len(percent) > 1:
        raise InputError(
            f"{name} has a percent sign on line {lines[percent[True]]} but none on line {lines[percent[False]]}."
            " Use one unit."
        )
    texts = {index: text.removesuffix("%").strip() for index, text in texts.items()}

    misfits = {
        point: [index for index, text in texts.items() if not pattern.fullmatch(text)]
        for point, pattern in _CONVENTIONS.items()
    }
    if neither := set(misfits["."]) & set(misfits[","]):
        index = min(neither, key=lines.__getitem__)
        raise InputError(f"{name} has {cells[index][:40]!r} on line {lines[index]}, which is not a number.")
    if misfits["."] and misfits[","]:
        comma, dot = (lines[misfits[point][0]] for point in ".,")
        raise InputError(
            f"{name} has a decimal comma on line {comma} and a decimal point on line {dot}. Use one of them."
        )
    # 1,234 may be either. So may 1.234 in a file with semicolons, which suggest decimal commas.
    doubtful = [index for index, text in texts.items() if "," in text or ("." in text and delimiter == ";")]
    if doubtful and not misfits["."] and not misfits[","] and not (delimiter == ";" and "," in texts[doubtful[0]]):
        raise InputError(
            f"{name} has {cells[doubtful[0]]!r} on line {lines[doubtful[0]]}, which may mark decimals or thousands."
            " Save the file with commas between fields, decimal points and no thousands separators."
        )
    point = "," if misfits["."] or (doubtful and not misfits[","]) else "."
    plain = str.maketrans({",": "", ".": "", " ": ""} | {point: "."})
    values = np.full(len(cells), np.nan)
    values[list(texts)] = [float(text.translate(plain)) for text in texts.values()]
    return values
