"""Read dates from text, and find the formats in which a date may be written."""

import re
import warnings

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from mlsel_plugin.errors import MlselError

ISO_DATE = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)? ?(?:Z|[+-]\d\d(?::?\d\d)?)?)?"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
OTHER_DATE = (
    rf"(?i)(?:\d{{1,4}}[./-]\d\d?[./-]\d{{1,4}}|\d\d?[ -]{_MONTH}[ -]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})"
    r"(?:,?[T ]\d\d?:.*)?"
)


def parse_dates(cells: pd.Series, date_format: str | None) -> pd.Series:
    """Return each cell's time in UTC, or NaT where it is neither an ISO date nor in `date_format`."""
    iso = cells.where(cells.str.fullmatch(ISO_DATE))
    dates = pd.to_datetime(iso, format="ISO8601", utc=True, errors="coerce")
    if date_format and dates.hasnans:
        try:
            dates = pd.to_datetime(cells, format=date_format, utc=True, errors="coerce").fillna(dates)
        except (ValueError, re.error) as error:
            raise MlselError(f'read.dates: {error}. Give a format such as "%d/%m/%Y".') from None
    dates = dates.dt.tz_localize(None)
    return dates if dates.dt.unit == "ns" else dates.dt.as_unit("us")


def possible_formats(cell: str) -> list[str]:
    """Return the formats that pandas finds for one date, with the day first and with the month first."""
    # pandas recognises a 12-hour clock only at an hour that reads the same on a 24-hour clock.
    example = re.sub(r"\d\d?(:[\d:]+ ?)[AP]m$", r"11\1AM", cell.title())
    with warnings.catch_warnings(action="ignore"):  # it warns when only the other order fits
        guesses = [guess_datetime_format(example, dayfirst=dayfirst) for dayfirst in (True, False)]
    formats = []
    for guess in filter(None, guesses):
        if not re.match("%Y.%d", guess):  # nobody writes the day between the year and the month
            guess = guess.replace("%H", "%I") if "%p" in guess else guess
            formats += [guess.replace("%B", "%b"), guess.replace("%b", "%B")]  # "May" is both short and long
    return list(dict.fromkeys(formats))
