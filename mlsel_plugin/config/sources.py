"""The data that a study file names, with each column in its role."""

from pathlib import Path
from typing import Any

import pandas as pd
from sklearn import datasets

from mlsel_plugin.config.schema import DataSection
from mlsel_plugin.data.dataset import Inputs
from mlsel_plugin.data.tables import Table, read_table
from mlsel_plugin.errors import MlselError, at, suggest

SKLEARN = "sklearn:"
SKLEARN_SETS = ("breast_cancer", "diabetes", "digits", "iris", "wine")


def open_table(section: DataSection, folder: Path) -> Table:
    with at(section.path):
        if not section.path.startswith(SKLEARN):
            try:
                return read_table(folder / Path(section.path).expanduser(), section.read)
            except (OSError, RuntimeError) as error:
                raise MlselError(f"It cannot be read ({error}). Check the path.") from None
        name = section.path.removeprefix(SKLEARN)
        if name not in SKLEARN_SETS:
            raise MlselError(f"scikit-learn ships no such data set. {suggest(name, SKLEARN_SETS)}")
    return Table(getattr(datasets, f"load_{name}")(as_frame=True).frame, section.read, has_types=True)


def read_inputs(section: DataSection, folder: Path) -> Inputs:
    table = open_table(section, folder)
    target = section.target or ("target" if section.path.startswith(SKLEARN) else None)
    if target is None:
        raise MlselError(f"data.target: Name the column to predict (--target). {suggest('', table.names)}")

    def find(key: str, names: Any) -> list[str]:
        with at(f"data.{key}"):
            return [table.find(name) for name in names if name is not None]

    roles = {key: find(key, [getattr(section, key)]) for key in ("groups", "time", "weight")}
    roles["target"] = find("target", [target])
    codes = {*find("categorical", section.categorical), *roles["groups"]}
    taken, dropped = {name for names in roles.values() for name in names}, find("drop", section.drop)
    listed = (
        [name for name in table.names if name not in taken] if section.features is None else section.features
    )
    features = [name for name in dict.fromkeys(find("features", listed)) if name not in dropped]
    if roles["target"][0] in features:
        raise MlselError(f'data.features: "{target}" is the target. Remove it from the features.')
    if not features:
        raise MlselError("data: There is no feature column. Give at least one besides the target.")

    def column(name: str, role: str = "feature") -> Any:
        with at(section.path):
            return read_column(table, name, name in codes and role not in ("time", "weight"))

    given = {key: column(names[0], key) if names else None for key, names in roles.items()}
    if roles["groups"]:
        # Numbered groups must sort as numbers, as they do from Python, or the folds would differ.
        numbered = _whatever_it_holds(table, roles["groups"][0])
        if not numbered.hasnans and numbered.nunique() == column(roles["groups"][0]).nunique():
            given["groups"] = numbered.rename(roles["groups"][0])
    unused = [name for name in table.names if name not in taken and name not in features]
    return Inputs(
        pd.DataFrame({name: column(name) for name in features}, copy=False),
        given["target"],
        given["groups"],
        given["time"],
        given["weight"],
        name=Path(section.path.removeprefix(SKLEARN)).stem,
        unused=pd.DataFrame({name: _whatever_it_holds(table, name) for name in unused}),
    )


def read_column(table: Table, name: str, as_labels: bool) -> Any:
    values = table.column(name, as_labels).rename(name)
    return values.astype("category") if as_labels else values


def _whatever_it_holds(table: Table, name: str) -> Any:
    try:
        return table.column(name)
    except MlselError:
        return table.column(name, as_labels=True)
