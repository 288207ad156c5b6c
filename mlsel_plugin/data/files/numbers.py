"""Read numbers from text, with either decimal mark and with grouped digits."""

import re

import pandas as pd
import pyarrow as pa

from mlsel_plugin.data.files.options import ReadOptions

NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
WHOLE_NUMBER = r"[+-]?[0-9]{1,18}"
_SPACE = " \u00a0\u202f\u2009"
_SPACERS = f"'\u2019{_SPACE}"
_CURRENCY = f"(?:[$€£¥₹]|USD|EUR|GBP|CHF)[{_SPACE}]?"
# The typographic minus sign, and the full-width signs and digits of East Asian keyboards.
_TO_ASCII = {"\u2212": "-"} | {chr(ord(plain) + 0xFEE0): plain for plain in "+-.0123456789"}
# Such as "$12", "(3.5)", "40%" or "3 kg": meant as a number, though it cannot be read as one.
DECORATED_NUMBER = (
    f"[('=\"]*[+\u2212\u2013-]?(?:{_CURRENCY})?[+-]?[.,]?[0-9][0-9.,{_SPACERS}]*"
    f'(?:[eE][+-]?\\d+)?(?:%|{_CURRENCY}|[{_SPACE}][a-zµ°]{{1,2}}|k?g|[ck]m)?[)"-]?'
)


def in_plain_notation(cells: pd.Series, options: ReadOptions) -> pd.Series:
    """Rewrite the cells with a decimal point, and without the character that `read.thousands` names."""
    if cells.str.contains(f"[{''.join(_TO_ASCII)}]").any():
        cells = cells.str.translate(str.maketrans(_TO_ASCII))
    if options.thousands:
        grouped = rf"[+-]?\d{{1,3}}(?:{re.escape(options.thousands)}\d\d\d)+(?:[{options.decimal}]\d*)?"
        cells = cells.mask(cells.str.fullmatch(grouped), cells.str.replace(options.thousands, ""))
    # Beside a decimal comma, "1.234" must not pass for a number.
    return cells if options.decimal == "." else cells.str.replace(".", "?").str.replace(",", ".")


def parse_numbers(plain: pd.Series, dtype: str) -> pd.Series:
    """Convert cells in plain notation. Arrow rounds correctly, where pandas may miss the last digit."""
    numbers = pa.array(plain.str.removeprefix("+"), pa.large_string()).cast(dtype)
    return pd.Series(numbers.to_numpy(), plain.index, name=plain.name, copy=True)


def grouped_patterns(options: ReadOptions) -> dict[str, str]:
    """Return a pattern for each kind of number with grouped digits. The first that matches counts."""
    start, fraction = "[+-]?[1-9][0-9]{0,2}", f"(?:[{options.decimal}][0-9]+)?"
    group = f"[{_other_mark(options)}][0-9]{{3}}"
    return {
        "spaced": f"{start}(?:[{_SPACERS}][0-9]{{3}})+{fraction}",  # 1 234
        "maybe grouped": start + group,  # 1,234, which may also have a decimal comma
        "grouped": f"{start}(?:{group})+{fraction}",  # 1,234.5 or 1,234,567
    }


def without_groups(cells: pd.Series, options: ReadOptions) -> pd.Series:
    """Remove the characters that group digits."""
    return cells.str.replace(f"[{_other_mark(options)}{_SPACERS}]", "", regex=True)


def number_remedy(cell: str, options: ReadOptions) -> str:
    """Say how to mend a cell that is meant as a number."""
    other = _other_mark(options)
    if other in cell and re.fullmatch(r"[+-]?[\d.,]+(?:[eE][+-]?\d+)?", cell):
        return (
            f'Set read.decimal to "{other}" if that is a decimal mark, or read.thousands if it groups digits'
        )
    if grouped := re.fullmatch(r"[+-]?\d{1,3}(\D)\d\d\d[\d.,\s']*", cell):
        return f'Set read.thousands to "{grouped[1]}"'
    return "Write it as a bare number, such as -1234.5"


def _other_mark(options: ReadOptions) -> str:
    return "," if options.decimal == "." else "."
