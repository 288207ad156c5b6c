"""Read the data that a study file names, and give each column its role."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd
from sklearn import datasets

from mlsel_plugin.config.files.schema import DataSection
from mlsel_plugin.data.dataset import ROW_ORDER, Inputs
from mlsel_plugin.data.files.cells import as_text
from mlsel_plugin.data.files.locations import local_file, shown_path
from mlsel_plugin.data.files.options import FileFormat
from mlsel_plugin.data.files.tables import NO_STUDY, Table, read_table
from mlsel_plugin.errors import MlselError, at, suggest
from mlsel_plugin.models.preprocessing import kind_of
from mlsel_plugin.record.summary import DataNote

SKLEARN = "sklearn:"
SKLEARN_SETS = ("breast_cancer", "diabetes", "digits", "iris", "wine")


def open_table(
    section: DataSection, folder: Path, study: FileFormat = NO_STUDY, tracking_uri: str | None = None
) -> Table:
    """Read the file or URI of `data.path`, relative to `folder`, or one of scikit-learn's data sets."""
    with at(shown_path(section.path)):
        if not section.path.startswith(SKLEARN):
            try:
                return read_table(local_file(section.path, folder, tracking_uri), section.read, study)
            except (OSError, RuntimeError) as error:
                raise MlselError(f"It cannot be read ({error}). Check the path.") from None
        name = section.path.removeprefix(SKLEARN)
        if name not in SKLEARN_SETS:
            raise MlselError(f"scikit-learn ships no such data set. {suggest(name, SKLEARN_SETS)}")
    return Table(getattr(datasets, f"load_{name}")(as_frame=True).frame, section.read, has_types=True)


def read_inputs(
    section: DataSection,
    folder: Path,
    side: Sequence[str] = (),
    studied: DataNote | None = None,
    tracking_uri: str | None = None,
) -> Inputs:
    """Read the table, and split it into the features and the columns with another role.

    The subgroups and any of the columns `side` that the table has are also kept, under those very names. A
    feature that was a category when the table was `studied` stays one, though it may now be read as a date.
    """
    table = open_table(section, folder, tracking_uri=tracking_uri)
    roles = _find_roles(table, section)
    features = _find_features(table, section, roles)
    labels = set(_find(table, "categorical", section.categorical))
    if "groups" in roles:
        labels.add(roles["groups"])
    used = {*roles.values(), *features}
    subgroups = _find(table, "subgroups", section.subgroups or [])
    labels.update(name for name in subgroups if _holds_codes(table, name))  # these need no question
    beside = {name: table.match(name) for name in [*(section.subgroups or ()), *side]}
    were_categories = (
        {each["name"] for each in studied.columns if each["kind"] == "category"} if studied else set()
    )
    with at(shown_path(section.path)):
        columns = {}
        for name in features:
            if name in were_categories and name not in labels:
                columns[name] = _read_category(table, name)
            else:
                columns[name] = _read_column(table, name, name in labels)
        X = pd.DataFrame(columns, copy=False)
        y = _read_column(table, roles["target"], roles["target"] in labels)
        return Inputs(
            X,
            y,
            groups=_read_groups(table, roles["groups"]) if "groups" in roles else section.groups,
            time=table.times(roles["time"]) if "time" in roles else section.time,
            sample_weight=table.column(roles["weight"]) if "weight" in roles else None,
            ids=table.verbatim(roles["id"]) if "id" in roles else None,
            name=Path(section.path.removeprefix(SKLEARN)).stem,
            unused=pd.DataFrame(
                {name: _typed_or_text(table, name) for name in table.names if name not in used}
            ),
            file_format=table.file_format,
            side={name: _typed_or_text(table, own, own in labels) for name, own in beside.items() if own},
        )


def _read_category(table: Table, name: str) -> pd.Series:
    with suppress(MlselError):
        column = table.column(name)
        if kind_of(column) == "category":
            return column
    return table.column(name, True)


def _read_column(table: Table, name: str, as_labels: bool) -> pd.Series:
    """Return a column with its own type, or with `as_labels` as a column of categories."""
    values = table.column(name, as_labels)
    if as_labels:
        return values.astype("category")
    merged = table.merged_codes(name, values)
    if merged:
        raise MlselError(
            f'The column "{name}" holds "{merged[0]}" and "{merged[1]}", which are one number or two codes.\n'
            "  If they are codes:  list the column under data.categorical.\n"
            "  If they are numbers:  write each number in one way."
        )
    return values


def _holds_codes(table: Table, name: str) -> bool:
    return bool(table.merged_codes(name, _typed_or_text(table, name)))


def _find(table: Table, key: str, names: list[str]) -> list[str]:
    with at(f"data.{key}"):
        return [table.find(name) for name in names]


def _find_roles(table: Table, section: DataSection) -> dict[str, str]:
    """Return the column of each role that the study file gives."""
    target = section.target
    if not target and section.path.startswith(SKLEARN):
        target = "target"
    if not target:
        raise MlselError(f"data.target: Name the column to predict (--target). {table.remedy('')}")
    given = {"target": target} | {key: getattr(section, key) for key in ("groups", "time", "weight", "id")}
    if section.time == ROW_ORDER and not table.match(ROW_ORDER):
        del given["time"]
    return {key: _find(table, key, [name])[0] for key, name in given.items() if isinstance(name, str)}


def _find_features(table: Table, section: DataSection, roles: dict[str, str]) -> list[str]:
    dropped = set(_find(table, "drop", section.drop))
    if section.features is None:
        listed = [name for name in table.names if name not in roles.values()]
        if dropped.issuperset(listed) and "time" in roles:
            listed = [roles["time"]]  # a bare series is predicted from its time
    else:
        listed = _find(table, "features", section.features)
    features = [name for name in dict.fromkeys(listed) if name not in dropped]
    for role in ("target", "id"):
        if roles.get(role) in features:
            raise MlselError(f'data.features: "{roles[role]}" is the {role}. Remove it from the features.')
    if not features:
        raise MlselError("data: There is no feature column. Give at least one besides the target.")
    return features


def _read_groups(table: Table, name: str) -> pd.Series:
    """Read numbered groups as numbers. They must sort as they do from Python, or the folds would differ."""
    labels, typed = _read_column(table, name, as_labels=True), _typed_or_text(table, name)
    if typed.hasnans or typed.nunique() != labels.nunique() or typed.dtype.kind == "m":
        return labels
    # Stored studies drew their folds with such dates in the order of their text.
    is_inferred_date = table.date_formats.get(name) not in (None, table.options.dates)
    return labels if is_inferred_date else typed


def _typed_or_text(table: Table, name: str, as_labels: bool = False) -> pd.Series:
    try:
        return table.column(name, as_labels)
    except MlselError:
        return as_text(table.cells[name], table.text_format).reset_index(drop=True)
