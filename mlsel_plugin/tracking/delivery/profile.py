"""What a model carries of its training: its study's answer, and a summary of its rows."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import reduce
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from mlsel_plugin.data.dataset import Dataset
from mlsel_plugin.models.columns import Column
from mlsel_plugin.models.inputs import InputDescription
from mlsel_plugin.models.preprocessing import Features, as_label
from mlsel_plugin.record.conclusions import Estimate, Part
from mlsel_plugin.record.summary import MetricNote, Summary
from mlsel_plugin.stats.metrics.constraints import Constraint

PROFILE_FILE, HASHES_FILE, COARSE_FILE = "profile.json", "row_hashes.npy", "coarse_hashes.npy"
FEATURES_FILE, GROUPS_FILE = "feature_hashes.npy", "group_hashes.npy"
DECILES = np.arange(1, 10) / 10
MOST_LABELS = 30
MOST_COLUMNS = 2000
STEPS_PER_DEVIATION = 100
Hashes = NDArray[np.uint64]
NO_HASH: Hashes = np.ones(1, np.uint64)


class StudyNote(Part):
    """What an evaluation needs of a model's study. It has no value of any row."""

    name: str
    candidate: str
    task: str
    has_classes: bool  # one column of labels
    positive: Any
    metrics: list[MetricNote]  # the first one chose
    estimates: dict[str, Estimate]
    roles: dict[str, str]
    groups: int | None
    subgroups: tuple[str, ...]
    drops_missing_target: bool
    margin: float | None
    log_rows: bool
    leaks: tuple[str, ...] = ()  # the messages of its warnings "target_leak"
    constraint: Constraint | None = None  # that its threshold was learned under
    baseline_column: str | None = None

    @classmethod
    def of(cls, summary: Summary) -> Self:
        """Take the note from a study's summary."""
        setup, data = summary.setup, summary.setup.data
        selected = summary.conclusions.selected
        return cls(
            name=summary.name,
            candidate=selected.candidate if len(selected.weights) == 1 else "the blend",
            task=summary.task,
            has_classes=data.classes is not None,
            positive=data.positive,
            metrics=setup.metrics,
            estimates=summary.conclusions.estimates,
            roles=data.roles,
            groups=data.groups,
            subgroups=data.subgroups,
            drops_missing_target=bool(data.dropped),
            margin=setup.settings["margin"],
            log_rows=setup.settings["log_rows"],
            leaks=tuple(each.message for each in summary.findings if each.code == "target_leak"),
            constraint=Constraint.of(setup.settings.get("threshold")),
            baseline_column=setup.baseline.column if setup.baseline and setup.baseline.is_by_name else None,
        )


@dataclass(frozen=True)
class Histogram:
    """The share of rows in each bin of one column. Dates and durations count in seconds, text in characters.

    Numbers have a bin up to each of `edges`, and categories one for each of `labels`. Two bins follow: one
    for all other values, and one for gaps.
    """

    kind: str
    edges: list[float]
    labels: list[str]
    shares: list[float]

    @classmethod
    def learn(cls, values: pd.Series, kind: str, log_rows: bool) -> Self:
        """Without `log_rows` there are no edges and no labels, so only the share of gaps is kept."""
        edges, labels = np.empty(0), []
        if log_rows and kind == "category":
            labels = list(_labels(values).value_counts().index[:MOST_LABELS])
        elif log_rows:
            numbers = _finite(_on_scale(values, kind))
            if len(numbers):
                edges = np.unique(np.quantile(numbers, DECILES))
        bins = kind, edges.tolist(), labels
        return cls(*bins, cls(*bins, []).shares_of(values).tolist())

    def shares_of(self, values: pd.Series) -> NDArray[np.float64]:
        """Return the share of `values` in each bin."""
        others = len(self.edges) + len(self.labels)
        if self.kind == "category":
            bins = pd.Index(self.labels, dtype=object).get_indexer(_labels(values))
            bins[bins < 0] = others
        else:
            # As float32, so that a value on an edge stays in its bin after a trip through a file.
            rounded = _rounded(_on_scale(values.dropna(), self.kind))
            bins = np.searchsorted(_rounded(np.array(self.edges)), rounded)
        return np.append(np.bincount(bins, minlength=others + 1), values.isna().sum()) / len(values)

    def distance(self, values: pd.Series) -> float:
        """Return the share of `values` that would have to change bins to look like training: 0 to 1."""
        return float(np.abs(self.shares_of(values) - self.shares).sum() / 2)


@dataclass(frozen=True)
class CoarseRows:
    """A hash of each training row with its fractions on a grid. Most rounded copies have the same hash."""

    steps: list[float]  # of the grid, for each column and target; 0 for one that must be equal
    repeated: float  # the share of training rows that have the hash of another one
    hashes: Hashes

    def has(self, inputs: InputDescription, X: Features, y: ArrayLike) -> NDArray[np.bool_]:
        """Tell for each new row whether training had nearly its features and target."""
        # A wrong number of targets is refused when they are scored.
        parts = map(_on_grid, _parts(inputs, inputs.conform(X), y), self.steps)
        return np.isin(_hashed(parts), self.hashes)


@dataclass(frozen=True)
class FeatureRows:
    """A hash of each training row without its target."""

    repeated: float  # the share of training rows that have the features of another one
    hashes: Hashes

    def has(self, inputs: InputDescription, X: Features) -> NDArray[np.bool_]:
        """Tell for each new row whether training had its features."""
        return np.isin(_hashed(_feature_parts(inputs, inputs.conform(X))), self.hashes)


@dataclass(frozen=True)
class TrainingProfile:
    """Each training column's histogram, and a hash of each training row with its target."""

    rows: int
    histograms: dict[str, Histogram]
    repeated: float | None  # the share of training rows that equal another one, as new rows may by chance
    hashes: Hashes | None  # None under `log_rows: false`, since a guessed row can be checked against them
    coarse: CoarseRows | None = None
    features: FeatureRows | None = None
    groups: Hashes | None = None  # of their labels
    last_time: float | str | None = None

    @classmethod
    def learn(cls, inputs: InputDescription, data: Dataset, log_rows: bool) -> Self:
        """Summarise the rows of a study."""
        columns = _columns(inputs, data.X)[:MOST_COLUMNS]
        histograms = {
            str(v.name): Histogram.learn(v, kind, log_rows) for v, kind in columns if kind != "nested"
        }
        if not log_rows:
            return cls(len(data), histograms, None, None)
        features, near, steps = NO_HASH, NO_HASH, []
        for part in _feature_parts(inputs, data.X):
            steps.append(_step(part))
            features, near = _mixed(features, part), _mixed(near, _on_grid(part, steps[-1]))
        exact = features
        for part in _target_parts(data.y):
            steps.append(_step(part))
            exact, near = _mixed(exact, part), _mixed(near, _on_grid(part, steps[-1]))
        # Rounding does not change rows without fractions.
        coarse = CoarseRows(steps, repeated_share(near), np.unique(near)) if any(steps) else None
        return cls(
            len(data),
            histograms,
            repeated_share(exact),
            np.unique(exact),
            coarse,
            FeatureRows(repeated_share(features), np.unique(features)),
            None if data.group_labels is None else group_hashes(data.group_labels),
            data.last_time,
        )

    def distances(self, inputs: InputDescription, X: Features) -> dict[str, float]:
        """Return how far each column of new rows is from training, from 0 to 1, the farthest first."""
        columns = {str(values.name): values for values, _ in _columns(inputs, inputs.conform(X))}
        found = {name: histogram.distance(columns[name]) for name, histogram in self.histograms.items()}
        return dict(sorted(found.items(), key=lambda item: -item[1]))

    def was_in_training(
        self, inputs: InputDescription, X: Features, y: ArrayLike
    ) -> NDArray[np.bool_] | None:
        """Tell for each new row whether training had its features and target. None if that is unknown."""
        return None if self.hashes is None else np.isin(row_hashes(inputs, inputs.conform(X), y), self.hashes)

    def save(self, folder: Path) -> None:
        """Write the profile's files into `folder`."""
        histograms = {name: asdict(histogram) for name, histogram in self.histograms.items()}
        facts = {"rows": self.rows, "histograms": histograms, "repeated": self.repeated}
        facts["last_time"] = self.last_time
        if self.coarse:
            facts["coarse"] = {"steps": self.coarse.steps, "repeated": self.coarse.repeated}
            np.save(folder / COARSE_FILE, self.coarse.hashes)
        if self.features:
            facts["features"] = {"repeated": self.features.repeated}
            np.save(folder / FEATURES_FILE, self.features.hashes)
        if self.groups is not None:
            np.save(folder / GROUPS_FILE, self.groups)
        (folder / PROFILE_FILE).write_text(json.dumps(facts), encoding="utf-8")
        if self.hashes is not None:
            np.save(folder / HASHES_FILE, self.hashes)

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """Return the profile that was saved in `folder`, if there is one."""
        if not (folder / PROFILE_FILE).exists():
            return None
        facts = json.loads((folder / PROFILE_FILE).read_text(encoding="utf-8"))
        histograms = {name: Histogram(**fields) for name, fields in facts["histograms"].items()}
        hashes = np.load(folder / HASHES_FILE) if (folder / HASHES_FILE).exists() else None
        groups = np.load(folder / GROUPS_FILE) if (folder / GROUPS_FILE).exists() else None
        coarse = features = None
        if "features" in facts:
            features = FeatureRows(**facts["features"], hashes=np.load(folder / FEATURES_FILE))
        if "coarse" in facts:
            coarse = CoarseRows(**facts["coarse"], hashes=np.load(folder / COARSE_FILE))
        last_time = facts.get("last_time")
        return cls(facts["rows"], histograms, facts["repeated"], hashes, coarse, features, groups, last_time)


def row_hashes(inputs: InputDescription, X: Features, y: ArrayLike) -> Hashes:
    """Hash each row with its target. Stored hashes depend on this function, so it must not change."""
    return _hashed(_parts(inputs, X, y))


def group_hashes(labels: Iterable[object]) -> Hashes:
    """Hash each group's label. A file and a DataFrame may spell one group as "07" and 7.0."""

    def spelled(label: object) -> str:
        text = str(label).strip().removesuffix(" 00:00:00")
        return re.sub(r"\A0*(\d+)(\.0*)?\Z", r"\1", text)

    hashes: Hashes = pd.util.hash_array(np.array(list(map(spelled, labels)), dtype=object), categorize=False)
    return hashes


def repeated_share(hashes: Hashes) -> float:
    """Return the share of the rows that have the hash of another one."""
    return float(pd.Series(hashes).duplicated(keep=False).mean())


def _parts(inputs: InputDescription, X: Features, y: ArrayLike) -> Iterator[np.ndarray]:
    """Yield each column and target, in a form that does not depend on where the rows came from."""
    yield from _feature_parts(inputs, X)
    yield from _target_parts(y)


def _feature_parts(inputs: InputDescription, X: Features) -> Iterator[np.ndarray]:
    columns = _columns(inputs, X)
    if columns:
        yield from (_comparable(values, kind) for values, kind in columns)
    else:
        yield np.array([_spelled(row) for row in X], dtype=object)


def _target_parts(y: ArrayLike) -> Iterator[np.ndarray]:
    for _, target in pd.DataFrame(y).items():
        numbers = pd.to_numeric(target.astype(object), errors="coerce")
        yield _comparable(target, "category") if numbers.hasnans else _comparable(numbers, "number")


def _hashed(parts: Iterable[np.ndarray]) -> Hashes:
    return reduce(_mixed, parts, NO_HASH)


def _mixed(hashes: Hashes, part: np.ndarray) -> Hashes:
    """Add a column to the rows' hashes. One column at a time needs no copy of the table."""
    mixed: Hashes = pd.util.hash_array(hashes ^ pd.util.hash_array(part, categorize=False))
    return mixed


def _finite(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    return numbers[np.isfinite(numbers)]


def _step(part: np.ndarray) -> float:
    if part.dtype.kind != "f":
        return 0.0
    numbers = _finite(part)
    if not (numbers % 1).any():
        return 0.0
    with np.errstate(over="ignore"):
        return float(np.nan_to_num(numbers.std())) / STEPS_PER_DEVIATION


def _on_grid(part: np.ndarray, step: float) -> np.ndarray:
    return _rounded(np.round(part / step)) if step else part


def _columns(inputs: InputDescription, X: Features) -> list[tuple[pd.Series, str]]:
    """Each column with its kind. Sparse matrices, images and lists of dicts have none."""
    if inputs.form in ("dicts", "other") or inputs.is_sparse:
        return []
    described: list[Column | None] = list(inputs.columns) or [None] * (inputs.width or 0)
    frame = inputs.typed_frame(X) if inputs.columns else pd.DataFrame(X, copy=False)
    return [
        (values, c.kind if c else "number") for c, (_, values) in zip(described, frame.items(), strict=True)
    ]


def _labels(values: pd.Series) -> pd.Series:
    return values.dropna().astype(object).map(as_label)


def _on_scale(values: pd.Series, kind: str) -> NDArray[np.float64]:
    if kind == "date":
        values = pd.to_datetime(values.astype(object), utc=True).dt.tz_convert(None) - np.datetime64(0, "s")
    if kind in ("date", "duration"):
        values = pd.to_timedelta(values.astype(object)).dt.total_seconds()
    elif kind == "text":
        values = values.astype(object).map(lambda text: len(str(text)), na_action="ignore")
    numbers: NDArray[np.float64] = values.to_numpy(dtype=float, na_value=np.nan)
    return numbers


def _rounded(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    """Fractions lose the last digits, which files do not keep. There is one NaN and one zero."""
    with np.errstate(over="ignore"):
        rounded = np.where(numbers == np.round(numbers), numbers, numbers.astype(np.float32)) + 0.0
    return np.where(np.isnan(rounded), np.nan, rounded)


def _comparable(values: pd.Series, kind: str) -> np.ndarray:
    if kind in ("number", "date", "duration"):
        return _rounded(_on_scale(values, kind))
    spell = _spelled if kind == "nested" else as_label
    cells = zip(values, values.isna(), strict=True)
    return np.array(["" if is_gap else spell(value) for value, is_gap in cells], dtype=object)


def _spelled(row: Features) -> str:
    if sparse.issparse(row):
        matrix = sparse.coo_array(row)
        is_filled = matrix.data != 0
        places = matrix.coords[-1][is_filled]
        numbers = _rounded(matrix.data[is_filled].astype(float))
        return repr(sorted(zip(places.tolist(), numbers.tolist(), strict=True)))
    return repr(row.tolist() if isinstance(row, np.ndarray) else row)
