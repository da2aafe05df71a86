"""A fit as a table: in text, in a notebook, and in a frame."""

import html
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..helpers.printing import printable

_MOST_ROWS = 10  # For each array in a summary, and one more if that is all.


def label_of(name: str, index: Any) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if len(index) else name


def _rows(fit: Any, name: str) -> Iterator[tuple[str, float, float, float, float, str]]:
    """For each value its label, estimate, error, interval and reason."""
    arrays, axes = (fit.params[name], fit.stderr[name], *fit.intervals[name]), (fit.coords or {}).get(name)
    for index in np.ndindex(arrays[0].shape):
        reason = fit.reasons.get(label_of(name, index)) or fit.reasons.get(name, "")
        labels = [each[place] for each, place in zip(axes.values(), index)] if axes else index
        estimate, error, low, high = (each[index] for each in arrays)
        yield label_of(name, labels), estimate, error, low, high, reason


def _cells(fit: Any) -> Iterator[tuple[str, ...]]:
    yield "", "estimate", "std. error", f"{50 - 50 * fit.level:.4g}%", f"{50 + 50 * fit.level:.4g}%", ""
    for name, errors in fit.stderr.items():
        shown = errors.size if errors.size <= _MOST_ROWS + 1 else _MOST_ROWS
        for label, value, error, low, high, reason in itertools.islice(_rows(fit, name), shown):
            yield printable(label), f"{value:.10g}", f"{error:.5g}", f"{low:.6g}", f"{high:.6g}", reason
        if rest := errors.size - shown:
            lacking = np.isnan(errors.ravel()[shown:]).sum()
            yield f"and {rest:,} more", "", "", "", "", f"{lacking:,} without an error" if lacking else ""


def _heading(fit: Any) -> list[str]:
    verdict = "converged" if fit.converged else f"did NOT converge ({fit.stop_reason})"
    lines = [f"{fit.algo} {verdict} after {fit.iterations:,} iterations, at a loss of {fit.loss:.10g}."]
    if fit.starts > 1:
        lines.append(f"{fit.starts_at_minimum:,} of {fit.starts:,} starts reached it.")
    return [*lines, fit.assumption]


def as_text(fit: Any) -> str:
    cells = list(_cells(fit))
    width = max(len(row[0]) for row in cells)
    lines = (
        f"{label:{width}}  {value:>17}  {error:>11}  {low:>12}  {high:>12}  {reason}".rstrip()
        for label, value, error, low, high, reason in cells
    )
    return "\n".join([*_heading(fit), *lines])


def as_html(fit: Any) -> str:
    rows = (
        "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
        for tag, row in zip(itertools.chain(["th"], itertools.repeat("td")), _cells(fit))
    )
    table = "".join(f"<tr>{row}</tr>" for row in rows)
    return f"<p>{'<br>'.join(map(html.escape, _heading(fit)))}</p><table>{table}</table>"


def as_frame(fit: Any) -> Any:
    import pandas

    rows = itertools.chain.from_iterable(_rows(fit, name) for name in fit.params)
    return pandas.DataFrame(rows, columns=["label", "estimate", "stderr", "low", "high", "reason"]).set_index("label")
