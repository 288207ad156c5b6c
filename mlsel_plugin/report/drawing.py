"""Small matplotlib charts as SVG that can sit inside a page."""

import io
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator, NullLocator, ScalarFormatter
from numpy.typing import ArrayLike

from mlsel_plugin.data.dataset import Rows
from mlsel_plugin.record.conclusions import Conclusions

# Okabe and Ito's colours, which colour-blind readers can tell apart.
TRAINING = "#8d97a5"
VALIDATION = "#0072b2"
TEST = "#d55e00"
INK = "#1c2430"
FAINT = "#c3cad4"
PALETTE = (VALIDATION, TEST, "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
MOST_DOTS = 120
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "mlsel",
    "text.parse_math": False,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": FAINT,
    "axes.labelcolor": INK,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.limits": (-3, 5),
    "axes.formatter.useoffset": False,
    "grid.color": "#edf0f4",
    "xtick.color": "#566070",
    "ytick.color": "#566070",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "lines.markersize": 4,
    "lines.markeredgewidth": 0,
}
_styling = threading.Lock()  # matplotlib's settings are global


Key = list[tuple[str, str, str]]  # symbol, colour and meaning


@dataclass(frozen=True)
class Chart:
    """A picture and the words around it. Those are set as HTML, where a name can wrap in any script."""

    title: str
    svg: Markup | None
    note: str = ""
    key: Key = field(default_factory=list)
    x_label: str = ""
    y_label: str = ""


@contextmanager
def house_style() -> Iterator[None]:
    """Use the report's fonts and colours inside the block."""
    with _styling, matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, in its own fonts
        yield


def new_axes() -> Axes:
    """Return the axes of a new chart."""
    # Fixed margins: a layout engine would draw each chart twice.
    axes = Figure(figsize=(3.8, 2.4)).add_axes((0.14, 0.095, 0.81, 0.85))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.xaxis.set_label_coords(0, 0)  # placing a label, even an empty one, measures every tick again
    axes.yaxis.set_label_coords(0, 0)
    axes.set_title("", y=1)
    return axes


def logarithmic(axes: Axes) -> None:
    """Put the x axis on a log scale."""
    axes.set_xscale("log")
    axes.locator_params("x", numticks=7)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))  # its own writes TeX
    axes.xaxis.set_minor_locator(NullLocator())


def dated(axes: Axes) -> None:
    """Put dates on the x axis."""
    locator = AutoDateLocator(minticks=2, maxticks=5)
    axes.xaxis.set_major_locator(locator)
    formats = ["%Y", "%Y-%m", "%Y-%m-%d", "%d %b %H:%M", "%H:%M", "%H:%M:%S"]
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, None, formats, None, formats, False))


def tint(color: str) -> str:
    """Return the pale form of a colour, for a band."""
    return f"{color}33"


def spaced(size: int, most: int) -> Rows:
    """Return at most this many evenly spaced positions, with both ends."""
    return np.linspace(0, size - 1, min(size, most)).round().astype(int)


def sampled(size: int, most: int) -> Rows:
    """Return at most this many random positions, in order. Even steps could match a period in the data."""
    return np.sort(np.random.default_rng(0).choice(size, min(size, most), replace=False))


def binned_means(x: ArrayLike, y: ArrayLike, weights: ArrayLike) -> pd.DataFrame:
    """Return the weighted means of x and y in bins of about equal size. Equal x share a bin."""
    points = pd.DataFrame({"x": np.asarray(x, dtype=float), "y": np.asarray(y, dtype=float), "weight": 1.0})
    n_bins = int(np.clip(len(points) // 15, 2, 10))
    bins = np.ceil(points["x"].rank(pct=True) * n_bins)
    sums = points.mul(np.asarray(weights), axis=0).groupby(bins).sum()
    return sums.div(sums["weight"], axis=0).dropna()


def sample_note(size: int, most: int, things: str) -> str:
    """Say that only some of the things are drawn, if that is so."""
    return f"{most:,} of {size:,} {things} are drawn." if size > most else ""


def dots(axes: Axes, x: ArrayLike, y: ArrayLike, color: str, most: int = MOST_DOTS, **style: Any) -> None:
    """Draw at most `most` of the points."""
    shown = sampled(np.size(x), most)
    style = {"marker": "o", "alpha": 0.5, **style}
    axes.plot(np.asarray(x)[shown], np.asarray(y)[shown], linestyle="", color=color, **style)


def ring(axes: Axes, x: float, y: float) -> None:
    """Circle one point."""
    axes.plot(x, y, "o", markersize=11, markerfacecolor="none", markeredgewidth=1.4, color=INK, zorder=5)


def frame_scores(axes: Axes, found: Conclusions, chosen: float) -> str:
    """Keep a few wild scores from flattening the rest. Return a note if any is left out of view."""
    sign = -1 if found.greater_is_better else 1
    losses = sign * np.concatenate([np.asarray(line.get_ydata(), dtype=float) for line in axes.lines])
    losses = losses[np.isfinite(losses)]
    in_view = sign * chosen  # the chosen score and the baseline's are always shown
    if found.baseline and found.baseline.estimate.value is not None:
        in_view = max(in_view, sign * found.baseline.estimate.value)
    best = losses.min()
    worst = in_view + max(in_view - best, abs(in_view) / 2)
    if losses.max() <= worst or worst == best:
        return ""
    padding = (worst - best) / 20
    axes.set_ylim(*sorted([sign * (best - padding), sign * worst]))
    return "The worst scores are off the chart."


def _abbreviate(axis: Axis) -> None:
    """Write large ticks as 150k or 2M. A factor of 1e5 at the end of the axis is easily missed."""
    is_plain = type(axis.get_major_formatter()) is ScalarFormatter
    if is_plain and 1e5 <= max(map(abs, axis.get_view_interval())) < 1e9:
        axis.set_major_formatter(EngFormatter(sep=""))


def to_svg(axes: Axes, name: str) -> Markup:
    """Return the chart as SVG. Its ids are made from `name`, which must be unique in the page."""
    for axis in (axes.xaxis, axes.yaxis):
        _abbreviate(axis)
    buffer = io.StringIO()
    figure = axes.figure
    assert isinstance(figure, Figure)
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = buffer.getvalue()
    svg = svg[svg.index("<svg") :]
    svg = re.sub(r"<style.*?</style>", "", svg, flags=re.S)  # it would style the page
    prefix = "c" + sha256(ascii(name).encode()).hexdigest()[:8]

    def tidy(match: re.Match[str]) -> str:
        """Drop a tag's namespaces and unused ids, prefix its other ids, and cut numbers to two decimals."""
        tag = re.sub(r' xmlns[:\w]*="[^"]*"|xlink:|(?<=<g) id="[^"]*"', "", match[1])
        tag = re.sub(r'(?<= id=")|(?<=href="#)|(?<=url\(#)', prefix, tag)
        return re.sub(r"(?<=\.\d\d)\d+", "", " ".join(tag.split()))

    # Only tags are touched. The text between them is the user's, and matplotlib has escaped it.
    return Markup(re.sub(r"(<[^>]*>)(?:\s+(?=<))?", tidy, svg))
