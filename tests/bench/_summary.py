"""Gather the figures that the benchmarks have kept into tables and a chart, for the manual."""

import html

import _figures
from _harness import RESULTS

HEADINGS = ["Work", "traind", "Against", "Ratio", "Target", "Verdict"]
WIDTH, NAME_END, LONGEST_BAR = 720, 120, 400
TITLE_HEIGHT, BAR_PITCH, BAR_HEIGHT = 40, 22, 16
OURS, THEIRS, INK, PALE_INK = "#1769aa", "#b4b9c0", "#1f2328", "#59636e"


def table(figures):
    rows = [HEADINGS, ["---"] * len(HEADINGS), *(figure.cells() for figure in figures)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def text(x, y, words, style=f'fill="{INK}"'):
    return f'<text x="{x:.0f}" y="{y}" {style}>{html.escape(words)}</text>'


def panel(figures, top):
    """The shapes for one kind of work, on a linear scale of its own; and its lower edge."""
    first = figures[0]
    bars = {"traind": first.typical(first.values)}
    bars |= {figure.peer: figure.typical(figure.peer_values) for figure in figures}
    better = "less is better" if first.unit == "s" else "more is better"
    y = top + TITLE_HEIGHT
    shapes = [
        text(16, y - 10, first.work, f'fill="{INK}" font-weight="bold"'),
        text(WIDTH - 16, y - 10, better, f'fill="{PALE_INK}" text-anchor="end"'),
    ]
    for name, value in bars.items():
        length = max(1, LONGEST_BAR * value / max(bars.values()))
        shapes += [
            text(NAME_END - 8, y + 13, name, f'fill="{INK}" text-anchor="end"'),
            f'<rect x="{NAME_END}" y="{y}" width="{length:.1f}" height="{BAR_HEIGHT}" '
            f'fill="{OURS if name == "traind" else THEIRS}"/>',
            text(NAME_END + length + 8, y + 13, _figures.quantity(value, first.unit)),
        ]
        y += BAR_PITCH
    return shapes, y


def chart(figures):
    shapes, bottom = [], 0
    for work in dict.fromkeys(figure.work for figure in figures):
        more, bottom = panel([figure for figure in figures if figure.work == work], bottom)
        shapes += more
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 12}" '
        'font-family="sans-serif" font-size="14">'
    )
    return "\n".join(
        [opening, '<rect width="100%" height="100%" fill="#fff"/>', *shapes, "</svg>\n"]
    )


def main():
    sections, charted = [], []
    for path in sorted(RESULTS.glob("*.json")):
        figures, (before, after) = _figures.load(path)
        loads = f"Load average: {before:.2f} before, {after:.2f} after."
        sections.append(f"## {path.stem}\n\n{loads}\n\n{table(figures)}")
        charted += [figure for figure in figures if figure.charted]
    if sections:
        (RESULTS / "figures.md").write_text("\n".join(sections))
        (RESULTS / "performance.svg").write_text(chart(charted))
        print(f"Each benchmark's latest figures are in {RESULTS}: figures.md and performance.svg")


main()
