"""Name and check the ways in which a user can ask for splits."""

from collections.abc import Iterable, Sized
from itertools import islice
from numbers import Integral, Real
from typing import TypeAlias

from sklearn.model_selection import BaseCrossValidator

from mlsel_plugin.data.dataset import Rows
from mlsel_plugin.errors import MlselError

MOST_GENERATED_SPLITS = 100_000

Pair = tuple[Rows, Rows]  # training rows and held-out rows
Splitter: TypeAlias = BaseCrossValidator  # or any object with such a `split` method
Folds: TypeAlias = int | str | Splitter | list[Pair]  # the text is "loo"
Scheme: TypeAlias = Folds | float  # a fraction gives one split


def is_built_in(scheme: Scheme) -> bool:
    """Return whether mlsel draws the scheme's splits itself."""
    return isinstance(scheme, int | float | str)


def whole_number(value: object, least: int) -> int:
    """Return the value as an int. Refuse anything but a whole number, `least` or more."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise MlselError(f"{value!r} cannot be used. Give a whole number, {least} or more.")
    return int(value)


def fraction(value: object) -> float:
    """Return the value as a float. Refuse anything but a number from 0 to below 1."""
    if not (isinstance(value, Real) and 0 <= float(value) < 1):
        raise MlselError(f"{value!r} is not a fraction of the rows. Give a number such as 0.2.")
    return float(value)


def folds(value: object) -> Folds:
    """Return a checked number of folds, "loo", splitter or list of splits."""
    if isinstance(value, Real):
        return whole_number(value, 2)
    if isinstance(value, str):
        if value == "loo":
            return value
    elif hasattr(value, "split"):
        return value
    elif isinstance(value, Iterable):
        return list(value) if isinstance(value, Sized) else _generated_splits(value)
    raise MlselError(
        f'{value!r} cannot split rows. Give a number of folds, "loo" or a scikit-learn splitter. The inner '
        'loop also takes "shared".'
    )


def _generated_splits(generator: Iterable[Pair]) -> list[Pair]:
    splits = list(islice(generator, MOST_GENERATED_SPLITS + 1))
    if len(splits) > MOST_GENERATED_SPLITS:
        raise MlselError(
            f"The generator gives more than {MOST_GENERATED_SPLITS:,} splits. "
            "Use fewer, or give the splitter itself."
        )
    return splits
