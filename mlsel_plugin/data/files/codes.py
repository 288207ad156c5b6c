"""Tell numbers from codes and times that only look like numbers, such as 1.10 or 01102015."""

from collections.abc import Sequence

import pandas as pd

from mlsel_plugin.data.files import dates
from mlsel_plugin.errors import MlselError
from mlsel_plugin.models import parsing

FEW_NUMBERS = 10
YEAR, MOST_WEEKS = r"(?:19|20)\d\d", 53
MOST_YEARS = 30  # that dates with years of two digits are taken to span
# The formats of a date in digits alone, by its length. The first of each sorts as the number does.
COMPACT_FORMATS = {
    6: ["%Y%m", "%m%Y", "%y%m%d", "%d%m%y", "%m%d%y"],
    7: ["%Y.%m", "%m.%Y"],
    8: ["%Y%m%d", "%d%m%Y", "%m%d%Y"],
    12: ["%Y%m%d%H%M", "%d%m%Y%H%M", "%m%d%Y%H%M"],
    14: ["%Y%m%d%H%M%S", "%d%m%Y%H%M%S", "%m%d%Y%H%M%S"],
}


def merged_codes(cells: pd.Series, numbers: pd.Series) -> list[str]:
    """Return two cells that are one number but may be two codes, as 01 and 1 are. Otherwise return none.

    `numbers` holds the value of each cell that is no gap. Among measurements, 1.5 and 1.50 are one number.
    """
    text = cells[numbers.index].drop_duplicates()
    if len(text) == numbers.nunique():
        return []
    # A sign, grouped digits and the ".0" that programs add make no other code.
    spellings = text.str.replace(r"[.,]0+$", "", regex=True).str.replace(r"[^\deE]", "", regex=True)
    pairs = pd.DataFrame({"number": numbers[text.index], "spelling": spellings}).drop_duplicates()
    merged = pairs[pairs["number"].duplicated(keep=False)]
    if merged.empty:
        return []
    are_whole = text.str.fullmatch(r"\d+(?:[.,]0)?").all()
    are_few = numbers.nunique() <= FEW_NUMBERS and len(numbers) >= 2 * len(text)
    if not (are_whole or are_few or _is_numbering(text)):
        return []
    alike = merged[merged["number"] == merged["number"].iloc[0]]
    return list(text[alike.index[:2]])


def _is_numbering(text: pd.Series) -> bool:
    """Say whether the digits after the point count on past 9, as in 1.9, 1.10 and 1.11."""
    if not text.str.fullmatch(r"\d{1,9}(?:[.,](?:0|[1-9]\d{0,2}))?").all():
        return False
    counters = set(_counters(text))
    long = [counter for counter in counters if counter > 9]
    if not long:
        return False
    may_be_months = min(counters) >= 1 and max(counters) <= 12
    return may_be_months or sum(counter - 1 in counters for counter in long) > 0.75 * len(long)


def _counters(text: pd.Series) -> pd.Series:
    return text.str.replace(r"^\d+[.,]?", "0", regex=True).astype(int)


def read_digits_as_times(text: pd.Series, known: Sequence[str]) -> tuple[pd.Series, str | None] | None:
    """Return times that sort rightly, and their format, or None if the cells sort rightly as numbers.

    `text` has no gaps. Where one of the `known` formats fits it, that one is meant.
    """
    if not text.str.fullmatch(r"\d{1,15}(?:[.,]\d{1,4})?").all():
        return None
    width = int(text.str.len().max())
    if not text.str.contains("[.,]").any():
        width += width % 2  # a number has lost the zero at its front
    padded = text.str.zfill(width)
    for each in known:
        moments = dates.parse_dates(padded, each)
        if not moments.hasnans:
            return moments, each
    if _is_numbering(text.drop_duplicates()):
        return _in_order_of_counting(text), None
    is_ragged = text.str.fullmatch(rf"{YEAR}[1-9]\d{{0,3}}").all() and text.str.len().nunique() > 1
    if is_ragged and text.str[4:].astype(int).max() <= MOST_WEEKS:
        return text.str[:4].astype(int) * 100 + text.str[4:].astype(int), None
    date_format = _compact_format(padded, COMPACT_FORMATS.get(width, []))
    if date_format:
        return dates.parse_dates(padded, date_format), date_format
    if is_ragged and text.nunique() > FEW_NUMBERS:
        raise MlselError(
            f'column "{text.name}": "{text.iloc[0]}" seems to be a date without its zeros, so the times have '
            "no certain order. Write them as 2015-01-09."
        )
    return _with_year_first(text)


def _with_year_first(text: pd.Series) -> tuple[pd.Series, None] | None:
    """Return 200201 for 1.2002, a quarter, month or week and its year. As a number, 1.2010 is 1.201."""
    if not (text.str.fullmatch(r"\d\d?[.,](?:19\d*|2|20\d*)").all() and text.str.contains(r"\d{4}").any()):
        return None
    parts = text.str.split("[.,]", regex=True, expand=True)
    periods, years = parts[0].astype(int), parts[1].str.ljust(4, "0").astype(int)
    return (years * 100 + periods, None) if periods.between(1, MOST_WEEKS).all() else None


def _in_order_of_counting(text: pd.Series) -> pd.Series:
    """Return 2015.01 for 2015.1, so that it comes before 2015.10."""
    counters = _counters(text)
    if (counters == 1).any() and not (counters == 10).any() and (counters == 11).any():
        cell = text[counters == 1].iloc[0]
        raise MlselError(
            f'column "{text.name}": "{cell}" may also stand for "{cell}0", whose zero is lost in a number, '
            "so the times have no certain order. Write them as 2015-01 and 2015-10."
        )
    whole = text.str.replace(r"[.,]\d+$", "", regex=True).astype(int)
    return whole + counters / 10 ** len(str(counters.max()))


def _compact_format(text: pd.Series, formats: list[str]) -> str | None:
    """Return the only format that fits all cells and puts them in another order than their numbers do."""
    distinct = text.drop_duplicates().sort_values()
    readings = {each: _plausible_dates(distinct, each) for each in formats}
    fitting = [each for each in formats if len(readings[each]) == len(distinct)]
    if not fitting or fitting[0] == formats[0]:
        return None
    fitting = [each for each in fitting if "%Y" in each] or fitting  # 2015 is a year, and no day of 15
    if all(readings[each].is_monotonic_increasing for each in fitting):
        return None
    if len(fitting) > 1 or "%y" in fitting[0]:
        raise dates.which_format(text, "is a date, and as a number it would be out of order", fitting)
    return fitting[0]


def _plausible_dates(text: pd.Series, date_format: str) -> pd.Series:
    """Return the cells as dates, or none of them if their years show that they are only numbers."""
    moments = parsing.parse_dates(text, [date_format])
    years = moments.dt.year
    if "%y" in date_format:
        is_plausible = years.max() - years.min() <= MOST_YEARS
    else:
        is_plausible = years.between(1800, 2199).all()
    return moments if is_plausible else moments.head(0)
