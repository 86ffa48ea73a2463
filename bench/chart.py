"""An SVG bar chart of the rows that have a peer: medians as bars, ranges as lines."""

import statistics
from collections.abc import Iterator, Sequence
from xml.sax.saxutils import escape

from .figures import Row

WIDTH, BARS_LEFT, BARS_WIDTH, LINE = 800, 200, 450, 20
STYLE = """
  text { font: 13px system-ui, sans-serif; fill: #1f2328 }
  .title { font-weight: 600 }
  .page { fill: #fff } .ours { fill: #0969da } .peer { fill: #afb8c1 }
  line { stroke: #1f2328 }
  @media (prefers-color-scheme: dark) {
    text { fill: #e6edf3 } line { stroke: #e6edf3 }
    .page { fill: #0d1117 } .ours { fill: #4493f8 } .peer { fill: #59636e }
  }
"""


def chart(rows: Sequence[Row]) -> str:
    parts: list[str] = []
    top = 8
    for row in rows:
        if row.peers and row.unit:  # Counts that should be zero make no bars.
            parts += _panel(row, top)
            top += (len(row.peers) + 3) * LINE
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {top}" role="img">'
    title = "<title>Stalldog beside its peers: medians and ranges</title>"
    page = '<rect class="page" width="100%" height="100%"/>'
    return "\n".join([head, title, f"<style>{STYLE}</style>", page, *parts, "</svg>", ""])


def _panel(row: Row, top: int) -> Iterator[str]:
    contenders = {"Stalldog": row.ours, **row.peers}
    scale = BARS_WIDTH / (max(map(max, contenders.values())) or 1)
    title = f"{row.what.replace('`', '')} ({'more' if row.more_is_better else 'less'} is better)"
    yield f'<text class="title" x="12" y="{top + 14}">{escape(title)}</text>'
    for place, (name, values) in enumerate(contenders.items(), 1):
        y = top + place * LINE + 12
        low, high = (BARS_LEFT + scale * value for value in (min(values), max(values)))
        width = max(1, scale * statistics.median(values))
        kind = "ours" if place == 1 else "peer"
        yield f'<text x="{BARS_LEFT - 8}" y="{y + 4}" text-anchor="end">{escape(name)}</text>'
        yield f'<rect class="{kind}" x="{BARS_LEFT}" y="{y - 7}" width="{width:.1f}" height="14"/>'
        yield f'<line x1="{low:.1f}" x2="{high:.1f}" y1="{y}" y2="{y}"/>'
        yield f'<text x="{high + 8:.1f}" y="{y + 4}">{escape(row.median(values))}</text>'
