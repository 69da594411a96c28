"""A self-contained HTML page."""

import base64
import html
import io
from collections.abc import Sequence

import openturns as ot

from ot_ttn.plugin.report.summary import Summary, render_html

type Block = Summary | ot.Graph | ot.GridLayout
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h2 { border-bottom: 1px solid #bbb; margin-top: 2.2rem }
h4:empty { display: none }
table { border-collapse: collapse; margin: 0.8rem 0; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: 0.2rem 1.4rem 0.2rem 0; border-bottom: 1px solid #e6e6e6 }
td { overflow-wrap: anywhere; min-width: 7rem }
img { max-width: 100%; break-inside: avoid }
"""


def render_page(title: str, sections: Sequence[tuple[str, Sequence[Block]]]) -> str:
    body = [f"<h1>{html.escape(title)}</h1>"]
    for heading, blocks in sections:
        body.append(f"<h2>{html.escape(heading)}</h2>")
        body += [render_html(block) if isinstance(block, Summary) else _render_image(block) for block in blocks]
    head = f'<meta charset="utf-8"><title>{html.escape(title)}</title><style>{_STYLE}</style>'
    return "\n".join(["<!DOCTYPE html>", f'<html lang="en"><head>{head}</head><body>', *body, "</body></html>\n"])


def _render_image(graph: ot.Graph | ot.GridLayout) -> str:
    from matplotlib import style  # slow to import
    from matplotlib.figure import Figure
    from openturns.viewer import View

    size = (9, 0.5 + 2.6 * graph.getNbRows()) if isinstance(graph, ot.GridLayout) else (7, 4.5)
    buffer = io.BytesIO()
    with style.context("default"):  # the user's rcParams may need LaTeX, or draw white on white
        figure = Figure(size, layout="constrained")  # not through pyplot, so the user's backend is not loaded
        View(graph, figure=figure)
        figure.savefig(buffer, format="png", dpi=150)
    source = f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    return f'<img src="{source}" width="{96 * size[0]}" alt="{html.escape(graph.getTitle())}">'
