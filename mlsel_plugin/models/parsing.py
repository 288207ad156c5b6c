"""Turn a column's values, which may have arrived as text, into numbers, dates or durations.

Each function takes a column without gaps, and refuses a value that it could only guess at.
"""

import re
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from numbers import Real

import numpy as np
import pandas as pd

# These are gaps among numbers and dates. In a text column they are ordinary categories.
GAP_WORDS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat")
NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
ENDS_WITH_ZONE = r"\d:\d\d[\d:.]* ?(?:Z|[+-]\d\d:?\d*)$"


@dataclass(frozen=True)
class TextFormat:
    """How a study's file wrote its values."""

    decimal: str = "."
    thousands: str | None = None
    missing: tuple[str | int | float, ...] = ()
    dates: str | None = None
    is_certain: bool = False  # whether the text is known to come from such a file, and not from JSON

    def with_decimal_point(self, text: pd.Series) -> pd.Series:
        """Rewrite numbers of this format as Python writes them."""
        if self.thousands:
            grouped = rf"[+-]?\d{{1,3}}(?:{re.escape(self.thousands)}\d\d\d)+(?:[{self.decimal}]\d*)?"
            text = text.mask(text.str.fullmatch(grouped), text.str.replace(self.thousands, ""))
        # Beside a decimal comma, "1.234" must not pass for a number.
        return text if self.decimal == "." else text.str.replace(".", "?").str.replace(",", ".")

    @property
    def missing_numbers(self) -> list[float]:
        """The numbers that mark a gap, however they are spelled: -999 also stands for -999.0."""
        return [float(word) for word in self.missing if re.fullmatch(NUMBER, str(word))]


def refusal(values: pd.Series, held: str, remedy: str) -> ValueError:
    """Return an error that names the column and the first of `values`."""
    return ValueError(
        f'The column "{values.name}" held {held} in training, and row {values.index[0]} holds '
        f'"{str(values.iloc[0])[:60]}". {remedy}'
    )


def is_a(values: pd.Series, types: type | tuple[type, ...]) -> pd.Series:
    """Tell for each value whether it has one of these types."""
    if values.dtype == object:
        return pd.Series([isinstance(value, types) for value in values], values.index, dtype=bool)
    return pd.Series(isinstance(next(iter(values.head(1)), None), types), values.index, dtype=bool)


def without_gaps(values: pd.Series, text_format: TextFormat) -> pd.Series:
    """Drop the gaps from a column of numbers, dates or durations, and strip its text."""
    values = values.dropna()
    is_text = is_a(values, str)
    if not is_text.any():
        return values
    text = values[is_text].astype("str").str.strip()
    is_gap = text.str.lower().isin(GAP_WORDS) | text.isin(list(map(str, text_format.missing)))
    return (text if is_text.all() else values.mask(is_text, text)).drop(text.index[is_gap])


def to_numbers(values: pd.Series, text_format: TextFormat) -> pd.Series:
    """Return the values as numbers. Whole numbers stay whole, so that large ones keep every digit."""
    is_text = is_a(values, str)
    if not (is_usable := is_text | is_a(values, (Real, Decimal, np.bool_))).all():
        raise refusal(values[~is_usable], "numbers", "Give a number.")
    if is_text.any():
        parsed = _parse_numbers(values[is_text].astype("str"), text_format)
        values = parsed if is_text.all() else values.mask(is_text, parsed)
    if not isinstance(values.dtype, np.dtype) or values.dtype == object:
        values = values.astype(object).infer_objects()
    return values.astype(float) if values.dtype == object else values


def _parse_numbers(text: pd.Series, text_format: TextFormat) -> pd.Series:
    lower = text.str.lower()
    plain = text.mask(lower == "true", "1").mask(lower == "false", "0")
    own = text_format.with_decimal_point(plain)
    fits_own = own.str.fullmatch(NUMBER)
    if not text_format.is_certain and plain.str.fullmatch(NUMBER).all():
        if fits_own.all() and (differs := own != plain).any():
            remedy = f'Its "{text_format.thousands}" may group digits. Send numbers as JSON, not as text.'
            raise refusal(text[differs], "numbers", remedy)
        own = plain
    elif not fits_own.all():
        example = f"1234{text_format.decimal}5"
        raise refusal(text[~fits_own], "numbers", f"Write it as {example}, or leave it empty for a gap.")
    if own.str.fullmatch(r"[+-]?\d+").all():
        return pd.Series([int(cell) for cell in own.tolist()], text.index)
    return own.astype(object).astype(float)


def to_dates(values: pd.Series, patterns: list[str], needs_zone: bool) -> pd.Series:
    """Return the values as moments in UTC. A time without a zone is in UTC, unless it `needs_zone`."""
    if pd.api.types.is_datetime64_any_dtype(values) and not isinstance(values.dtype, pd.ArrowDtype):
        moments = pd.to_datetime(values, utc=True)
        has_zone = pd.Series(values.dt.tz is not None, values.index)
    else:
        moments, has_zone = _parse_dates(values, patterns)
    if needs_zone and not has_zone.all():
        raise refusal(values[~has_zone], "times with a zone", "Give its zone, as in 2024-01-31T09:00+01:00.")
    return moments


def _parse_dates(values: pd.Series, patterns: list[str]) -> tuple[pd.Series, pd.Series]:
    """Return each value's moment, by the first format that fits it, and whether it named its zone."""
    is_date, text = is_a(values, (date, np.datetime64)), values.astype(object).map(str).astype("str")
    if values.dtype.kind == "f":  # pandas reads 20240131 as a float if the column has gaps
        text = text.str.removesuffix(".0")
    has_zone = text.str.contains(ENDS_WITH_ZONE)
    is_iso = (is_date | is_a(values, str)) & (text.str.len() >= len("20240131"))
    # Times with and without a zone go apart, since pandas 2 would lend the zone of one to the next.
    attempts = [(pattern, ~is_date) for pattern in patterns]
    attempts += [("ISO8601", is_iso & has_zone), ("ISO8601", is_iso & ~has_zone)]
    parts, is_left = [], pd.Series(True, values.index)
    for pattern, rows in attempts:
        parts.append(pd.to_datetime(text[rows & is_left], format=pattern, utc=True, errors="coerce").dropna())
        is_left.loc[parts[-1].index] = False
    if is_left.any():
        raise refusal(values[is_left], "dates", f"Write it as {' or '.join(['2024-01-31', *patterns])}.")
    return pd.concat([part for part in parts if len(part)] or parts[:1]).reindex(values.index), has_zone


def to_durations(values: pd.Series) -> pd.Series:
    """Return the values as durations. A bare number is refused, since it has no unit."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind == "m":
        return values
    cells = values.astype(object)
    is_bare = cells.map(str).astype("str").str.fullmatch(NUMBER)
    has_unit = is_a(values, (timedelta, np.timedelta64, str)) & ~is_bare
    durations = pd.to_timedelta(cells.where(has_unit, None), errors="coerce")
    if durations.hasnans:
        raise refusal(values[durations.isna()], "durations", 'Write it with its unit, as "1 days 02:30:00".')
    return durations
