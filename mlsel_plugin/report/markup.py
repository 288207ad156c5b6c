"""Write a table of text as Markdown or LaTeX, so that every cell stays text."""

import re
from dataclasses import dataclass

from mlsel_plugin.errors import printable

_MARKDOWN_SIGNS = re.compile(r"[\\`*_\[\]<>|~&$^@#!{}]|:(?=\S)|(?<=www)\.")
_LATEX_SIGNS = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # the line break before a row would take these as its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "²": r"\textsuperscript{2}",
}
_LATEX_LIGATURE = re.compile(r"([-,'])(?=\1)")
_MINUS = re.compile(r"(?<![^ (])-(?=\d)")


@dataclass(frozen=True)
class TextTable:
    """A table as a reader sees it. The first row is the header."""

    rows: list[list[str]]
    alignment: str  # "l" for a column of text, and "r" for one of numbers
    caption: str

    def markdown(self) -> str:
        """Return a pipe table, with the caption below it."""
        header, *body = [[as_markdown(cell) for cell in row] for row in self.rows]
        rule = [":--" if side == "l" else "--:" for side in self.alignment]
        lines = [f"| {' | '.join(row)} |" for row in (header, rule, *body)]
        return "\n".join([*lines, "", as_markdown(self.caption), ""])

    def latex(self) -> str:
        """Return a `table` environment that needs no package."""
        header, *body = [_latex_row(row, self.alignment) for row in self.rows]
        lines = [
            r"\begin{table}",
            r"\centering",
            r"\small",
            rf"\caption{{{_latex(self.caption)}}}",
            rf"\begin{{tabular}}{{{self.alignment}}}",
            r"\hline",
            header,
            r"\hline",
            *body,
            r"\hline",
            r"\end{tabular}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


def as_markdown(text: str) -> str:
    return _MARKDOWN_SIGNS.sub(r"\\\g<0>", _one_line(text))


def _latex(text: str) -> str:
    escaped = _one_line(text).translate(str.maketrans(_LATEX_SIGNS))
    return _LATEX_LIGATURE.sub(r"\1{}", escaped)


def _latex_row(row: list[str], alignment: str) -> str:
    return " & ".join(map(_latex_cell, row, alignment)) + r" \\"


def _latex_cell(text: str, side: str) -> str:
    return _latex(text) if side == "l" else _MINUS.sub("$-$", _latex(text))
