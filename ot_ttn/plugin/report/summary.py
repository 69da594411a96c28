"""Summaries, written once and shown as text or as HTML."""

import html
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

MAX_TABLE_ROW_COUNT = 20


@dataclass(frozen=True)
class Summary:
    """A title, labelled facts, tables whose first row is the header, and notes. All of it is plain text."""

    title: str
    facts: Sequence[tuple[str, str]]
    tables: Sequence[Sequence[Sequence[str]]] = ()
    notes: Sequence[str] = ()


def render_text(summary: Summary) -> str:
    blocks = [[summary.title, *_align_columns(summary.facts)], *map(_align_columns, summary.tables), summary.notes]
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)


def render_html(summary: Summary) -> str:
    def render_element(tag: str, text: str) -> str:
        # Notebooks read dollars and backslashes as formulas, except in these classes.
        return f'<{tag} class="tex2jax_ignore mathjax_ignore">{html.escape(text)}</{tag}>'

    def render_table(rows: Sequence[Sequence[str]], has_header: bool) -> str:
        cells = [
            [render_element("th" if has_header and not k else "td", cell) for cell in row] for k, row in enumerate(rows)
        ]
        return f"<table>{''.join('<tr>' + ''.join(row) + '</tr>' for row in cells)}</table>"

    tables = [render_table(summary.facts, False), *(render_table(rows, True) for rows in summary.tables)]
    return "\n".join(
        [render_element("h4", summary.title), *tables, *(render_element("p", note) for note in summary.notes)]
    )


def build_truncated_table(header: Sequence[str], rows: Iterable[Sequence[str]], row_count: int) -> list[Sequence[str]]:
    """Return `header`, the first `rows`, and a last row that counts the omitted ones out of `row_count`."""
    table = [header, *itertools.islice(rows, MAX_TABLE_ROW_COUNT)]
    if row_count > MAX_TABLE_ROW_COUNT:
        table.append([f"{row_count - MAX_TABLE_ROW_COUNT} more", *[""] * (len(header) - 1)])
    return table


def _align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
