"""Several fitted costs, side by side in one table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from textwrap import fill
from typing import Any

import pandas as pd

from skuot.inverse.summary import Summary, pair_label

_LEVELS = 0.1, 0.05, 0.01
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "*": "{*}",
        "×": r"$\times$",
        "\n": " ",
    }
)


@dataclass(frozen=True, repr=False)
class Comparison:
    """A table with a column for each model, which prints as text.

    Attributes
    ----------
    coefficients : pandas.DataFrame
        Text: each estimate with its stars, above its standard error.
    facts : pandas.DataFrame
        Text: each model's rows, effects and clusters.
    notes : str

    Examples
    --------
    >>> from skuot import InverseOT, compare_models
    >>> model = InverseOT(0).fit([[0], [0], [1], [1]], [0, 1, 0, 1], [40, 10, 15, 35])
    >>> compare_models([model]).coefficients["(1)"].tolist()
    ['-2.234***', '(0.469)']
    """

    coefficients: pd.DataFrame
    facts: pd.DataFrame
    notes: str

    def __repr__(self) -> str:
        table = pd.concat([self.coefficients, self.facts])
        return f"{table.to_string()}\n{fill(self.notes, 79)}"

    def to_html(self) -> str:
        """The table as HTML.

        Returns
        -------
        str
        """
        table = pd.concat([self.coefficients, self.facts])
        with pd.option_context("display.max_colwidth", None):
            return f"{table.to_html()}<p>{escape(self.notes)}</p>"

    _repr_html_ = to_html

    def to_latex(self) -> str:
        """The table as a LaTeX ``tabular``, which needs the booktabs package.

        Returns
        -------
        str
        """

        def line(*cells: str) -> str:
            return " & ".join(cells) + r" \\"

        def number(cell: str) -> str:
            digits = cell.rstrip("*")
            stars = f"^{{{cell[len(digits) :]}}}" * (digits != cell)
            return f"${digits}{stars}$" if cell else ""

        def text(cell: str) -> str:
            return cell.translate(_LATEX)

        width = len(self.coefficients.columns)
        lines = [
            rf"\begin{{tabular}}{{l{'c' * width}}}",
            r"\toprule",
            line("", *map(text, self.coefficients.columns)),
            r"\midrule",
            *(
                line(text(name), *map(number, cells))
                for name, *cells in self.coefficients.itertuples()
            ),
            r"\midrule",
            *(line(*map(text, cells)) for cells in self.facts.itertuples()),
            r"\bottomrule",
            *(
                line(rf"\multicolumn{{{width + 1}}}{{l}}{{\footnotesize {text(part)}}}")
                for part in fill(self.notes, 79).splitlines()
            ),
            r"\end{tabular}",
        ]
        return "\n".join(lines)


def compare_models(
    models: Sequence[Any] | Mapping[str, Any], *, negate: bool = False, digits: int = 3
) -> Comparison:
    """Put fitted costs side by side, as a table for a paper.

    Parameters
    ----------
    models : list or dict
        Fitted estimators of a cost, or their summaries. A dict's keys head the columns.
    negate : bool, default=False
        Show minus the costs: affinities, or the coefficients of a Poisson regression.
    digits : int, default=3
        The number of decimals.

    Returns
    -------
    Comparison
        It prints as text, and has ``to_html`` and ``to_latex``.

    Examples
    --------
    >>> from skuot import InverseOT
    >>> pairs = [[0], [0], [1], [1]], [0, 1, 0, 1]
    >>> models = {
    ...     "1990": InverseOT(0).fit(*pairs, [40, 10, 15, 35]),
    ...     "2020": InverseOT(0).fit(*pairs, [30, 20, 20, 30]),
    ... }
    >>> compare_models(models, negate=True).coefficients
                 1990     2020
    x0 × y0  2.234***  0.811**
              (0.469)  (0.408)
    """
    if not isinstance(models, Mapping):
        models = {f"({k})": model for k, model in enumerate(models, 1)}
    if not models:
        raise ValueError("compare_models needs at least one model.")
    summaries = [m if isinstance(m, Summary) else m.summary() for m in models.values()]
    columns = [_cells(summary, -1 if negate else 1, digits) for summary in summaries]
    names = list(dict.fromkeys(name for column in columns for name in column))
    heads = list(map(str, models))
    coefficients = pd.DataFrame(
        [
            [column.get(name, ("", ""))[line] for column in columns]
            for name in names
            for line in (0, 1)
        ],
        [label for name in names for label in (name, "")],
        heads,
    )
    facts = pd.DataFrame([dict(summary.facts) for summary in summaries], heads).T
    # Rows of a kind stay together, whichever model first has each.
    kinds = [label.split()[0] for label in facts.index]
    facts = facts.iloc[sorted(range(len(kinds)), key=lambda k: kinds.index(kinds[k]))]
    notes = "Minus the costs" if negate else "Costs"
    notes += ", with standard errors in parentheses. * p<0.1, ** p<0.05, *** p<0.01."
    for note in dict.fromkeys(summary.notes for summary in summaries):
        own = [h for h, s in zip(heads, summaries, strict=True) if s.notes == note]
        notes += f" {note}" if own == heads else f" {', '.join(own)}: {note}"
    return Comparison(coefficients, facts.fillna(""), notes)


def _cells(summary: Summary, sign: int, digits: int) -> dict[str, tuple[str, str]]:
    cells = {}
    for name, row in summary.table.iterrows():
        stars = "*" * sum(row.get("p", 1) < level for level in _LEVELS)
        error = f"({row.stderr:.{digits}f})" if "stderr" in row else ""
        cells[pair_label(name)] = f"{sign * row.coef:z.{digits}f}{stars}", error
    return cells
