"""Turn text into numbers, dates and durations, for a study's file and for a delivered model alike.

The `parse_` functions take text, and leave out the cells that they cannot read. The `to_` functions take
values of any type, and refuse one that they could only guess at. All of them take a column without gaps.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from numbers import Real

import numpy as np
import pandas as pd

# These are gaps among numbers and dates. In a text column they are ordinary categories.
GAP_WORDS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat")
NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
SPACERS = "'\u2019 \u00a0\u202f\u2009"  # these always group digits, as in 1 234 and 1'234
# The typographic minus sign, and the full-width signs and digits of East Asian keyboards.
TO_ASCII = {"\u2212": "-"} | {chr(ord(plain) + 0xFEE0): plain for plain in "+-.0123456789"}
ISO = "ISO8601"  # pandas' name for the format of 2024-01-31, with or without a time
ENDS_WITH_ZONE = r"\d:\d\d[\d:.]* ?(?:Z|[+-]\d\d:?\d*)$"


@dataclass(frozen=True)
class TextFormat:
    """How a file wrote its values."""

    decimal: str = "."
    thousands: str | None = None
    missing: tuple[str | int | float, ...] = ()
    dates: str | None = None
    is_certain: bool = False  # whether the text is known to come from such a file, and not from JSON

    @property
    def date_formats(self) -> list[str]:
        """The formats to try for a date, besides that of 2024-01-31."""
        return [self.dates] if self.dates else []

    def plain(self, text: pd.Series) -> pd.Series:
        """Rewrite numbers of this format as Python writes them."""
        if text.str.contains(f"[{''.join(TO_ASCII)}]").any():
            text = text.str.translate(str.maketrans(TO_ASCII))
        grouper = f"[{SPACERS}{re.escape(self.thousands or '')}]"
        is_grouped = text.str.fullmatch(rf"[+-]?[1-9]\d?\d?(?:{grouper}\d\d\d)+(?:[{self.decimal}]\d*)?")
        if is_grouped.any():
            text = text.mask(is_grouped, text.str.replace(grouper, "", regex=True))
        if self.decimal == ".":
            return text
        return text.str.replace(".", "?").str.replace(",", ".")  # "1.234" must not pass for a number

    def marks_gap(self, numbers: pd.Series) -> pd.Series:
        """Tell for each number whether it marks a gap, however that is spelled: -999 is also -999.0."""
        return numbers.isin([float(word) for word in self.missing if re.fullmatch(NUMBER, str(word))])


def parse_numbers(text: pd.Series, text_format: TextFormat) -> pd.Series:
    """Return the cells that are finite numbers. Whole numbers stay whole, and keep every digit."""
    plain = text
    if text_format.decimal != "." or text_format.thousands == "." or not text.str.fullmatch(NUMBER).all():
        plain = text_format.plain(text)
        plain = plain[plain.str.fullmatch(NUMBER)]
    plain = plain.str.removeprefix("+")
    # By way of the nullable types, Arrow does the work, and several times as fast.
    if plain.str.fullmatch(r"-?\d{1,18}").all():
        return plain.astype("Int64").astype("int64")
    if plain.str.fullmatch(r"-?\d{1,300}").all():
        return plain.astype(object).map(int)
    numbers = plain.astype("Float64").astype(float)
    return numbers[np.isfinite(numbers)]


def parse_dates(text: pd.Series, formats: Sequence[str]) -> pd.Series:
    """Return the cells that are dates, each by the first format that fits. They are in UTC, with no zone."""
    text = left = text[text.str.contains(r"\d")]  # pandas would read "now" and "today"
    found = []
    for date_format in formats:
        # Times with and without a zone go apart, since pandas 2 would lend the zone of one to the next.
        for _, cells in left.groupby(left.str.contains(ENDS_WITH_ZONE)):
            moments = _parse_by_format(cells, date_format).dropna()
            if len(moments):
                found.append(moments)
                left = left.drop(moments.index)
    if not found:
        return pd.Series(index=text.index[:0], name=text.name, dtype="datetime64[us]")
    return pd.concat(found).reindex(text.index).dropna()


def _parse_by_format(text: pd.Series, date_format: str) -> pd.Series:
    if "Q%q" in date_format:  # a quarter is read as its first month
        months = {"Q4": "Q10", "Q3": "Q07", "Q2": "Q04"}
        text = text.str.replace("Q[2-4]", lambda quarter: months[quarter[0]], regex=True)
        date_format = date_format.replace("%q", "%m")
    if date_format.endswith("W%V"):  # and a week as its Monday
        text = text + "-1"
        date_format = date_format.replace("%Y", "%G") + "-%u"
    moments = pd.to_datetime(text, format=date_format, utc=True, errors="coerce")
    if moments.hasnans:  # in nanoseconds, there is no room for a year such as 9999
        in_microseconds = text.str.replace(r"(:\d\d\.\d{6})\d+", r"\1", regex=True)
        if not in_microseconds.equals(text):
            moments = pd.to_datetime(in_microseconds, format=date_format, utc=True, errors="coerce")
    moments = moments.dt.tz_localize(None)
    return moments if moments.dt.unit == "ns" else moments.dt.as_unit("us")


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
    first = next(iter(values.head(1)), None)
    return pd.Series(isinstance(first, types), values.index, dtype=bool)


def without_gaps(values: pd.Series, text_format: TextFormat) -> pd.Series:
    """Drop the gaps from a column of numbers, dates or durations, and strip its text."""
    values = values.dropna()
    is_text = is_a(values, str)
    if not is_text.any():
        return values
    text = values[is_text].astype("str").str.strip()
    is_gap = text.str.lower().isin(GAP_WORDS)
    if text_format.missing:
        is_gap |= text.isin(list(map(str, text_format.missing)))
    if is_text.all():
        return text[~is_gap]
    return values.mask(is_text, text).drop(text.index[is_gap])


def to_numbers(values: pd.Series, text_format: TextFormat) -> pd.Series:
    """Return the values as numbers. True and false are 1 and 0."""
    is_text = is_a(values, str)
    is_usable = is_text | is_a(values, (Real, Decimal, np.bool_))
    if not is_usable.all():
        raise refusal(values[~is_usable], "numbers", "Give a number.")
    if is_text.any():
        parsed = _text_to_numbers(values[is_text].astype("str"), text_format)
        values = parsed if is_text.all() else values.mask(is_text, parsed)
    if not isinstance(values.dtype, np.dtype) or values.dtype == object:
        values = values.astype(object).infer_objects()
    return values.astype(float) if values.dtype == object else values


def _text_to_numbers(text: pd.Series, text_format: TextFormat) -> pd.Series:
    lower = text.str.lower()
    text = text.mask(lower == "true", "1").mask(lower == "false", "0")
    numbers = parse_numbers(text, text_format)
    if not text_format.is_certain and text.str.fullmatch(NUMBER).all():  # as any program writes them
        as_written = parse_numbers(text, TextFormat())
        if len(numbers) == len(text) and (numbers != as_written).any():
            remedy = f'Its "{text_format.thousands}" may group digits. Send numbers as JSON, not as text.'
            raise refusal(text[numbers != as_written], "numbers", remedy)
        numbers = as_written
    if len(numbers) < len(text):
        remedy = f"Write it as 1234{text_format.decimal}5, or leave it empty for a gap."
        raise refusal(text.drop(numbers.index), "numbers", remedy)
    return numbers


def to_dates(values: pd.Series, formats: list[str], needs_zone: bool) -> pd.Series:
    """Return the values as moments in UTC. A time without a zone is in UTC, unless it `needs_zone`."""
    if pd.api.types.is_datetime64_any_dtype(values) and not isinstance(values.dtype, pd.ArrowDtype):
        moments = pd.to_datetime(values, utc=True)
        has_zone = pd.Series(values.dt.tz is not None, values.index)
    else:
        text = values.astype(object).map(str).astype("str")
        if values.dtype.kind == "f":  # pandas reads 20240131 as a float if the column has gaps
            text = text.str.removesuffix(".0")
        moments = _text_to_dates(values, text, formats).dt.tz_localize("UTC")
        has_zone = text.str.contains(ENDS_WITH_ZONE)
    if needs_zone and not has_zone.all():
        raise refusal(values[~has_zone], "times with a zone", "Give its zone, as in 2024-01-31T09:00+01:00.")
    return moments


def _text_to_dates(values: pd.Series, text: pd.Series, formats: list[str]) -> pd.Series:
    is_date = is_a(values, (date, np.datetime64))
    by_format = parse_dates(text[~is_date], formats)
    may_be_iso = (is_date | is_a(values, str)) & (text.str.len() >= len("20240131"))
    by_iso = parse_dates(text[may_be_iso & ~text.index.isin(by_format.index)], [ISO])
    moments = pd.concat([by_format, by_iso]).reindex(values.index)
    if moments.hasnans:
        examples = " or ".join(["2024-01-31", *dict.fromkeys(formats)])
        raise refusal(values[moments.isna()], "dates", f"Write it as {examples}.")
    return moments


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
