"""Renders line plots on the unit square as inline SVG."""

from collections.abc import Mapping, Sequence
from html import escape

# The Okabe-Ito palette, which colour-blind readers can distinguish. Lines that reuse a colour are dashed.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#888888")
_TICKS = (0, 0.25, 0.5, 0.75, 1)

# The plot area, in SVG units.
_SIZE = 300
_LEFT = 50
_TOP = 10
_RIGHT = _LEFT + _SIZE
_BOTTOM = _TOP + _SIZE

type Points = Sequence[tuple[float, float]]


def render_plot(
    title: str, x_label: str, y_label: str, lines: Mapping[str, Points], is_reliability: bool = False
) -> str:
    """Return an HTML figure of `lines`, by name. If `is_reliability`, it has the diagonal and marks every point."""
    elements = _render_axes(x_label, y_label)
    if is_reliability:
        elements.append(f'<path class="grid" d="M{_LEFT},{_BOTTOM}l{_SIZE},-{_SIZE}"/>')
    for line_index, (name, points) in enumerate(lines.items()):
        elements += _render_line(line_index, name, points, has_markers=is_reliability or len(points) == 1)
    svg = f'<svg viewBox="0 0 620 355" role="img" aria-label="{title}">{"".join(elements)}</svg>'
    return f"<figure><figcaption>{title}</figcaption>{svg}</figure>"


def _render_axes(x_label: str, y_label: str) -> list[str]:
    elements = []
    for tick in _TICKS:
        x, y = _convert_to_svg_coordinates(tick, tick)
        elements += [
            f'<path class="grid" d="M{x},{_TOP}v{_SIZE}M{_LEFT},{y}h{_SIZE}"/>',
            f'<text x="{x}" y="{_BOTTOM + 16}" text-anchor="middle">{tick:g}</text>',
            f'<text x="{_LEFT - 6}" y="{y + 4}" text-anchor="end">{tick:g}</text>',
        ]
    elements += [
        f'<text x="{_LEFT + _SIZE / 2}" y="{_BOTTOM + 34}" text-anchor="middle">{x_label}</text>',
        f'<text transform="translate(12,{_TOP + _SIZE / 2}) rotate(-90)" text-anchor="middle">{y_label}</text>',
    ]
    return elements


def _render_line(line_index: int, name: str, points: Points, has_markers: bool) -> list[str]:
    """Return the SVG elements of one line and of its legend entry."""
    palette_cycle, colour_index = divmod(line_index, len(_COLOURS))
    colour = _COLOURS[colour_index]
    style = f'fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{4 * palette_cycle}"'
    coordinates = [_convert_to_svg_coordinates(x, y) for x, y in points]
    polyline_points = " ".join(f"{x},{y}" for x, y in coordinates)

    elements = [f'<polyline {style} points="{polyline_points}"/>']
    if has_markers:
        elements += [f'<circle fill="{colour}" r="3" cx="{x}" cy="{y}"/>' for x, y in coordinates]
    legend_x = _RIGHT + 15
    legend_y = _TOP + 8 + 18 * line_index
    elements.append(f'<path {style} d="M{legend_x},{legend_y}h18"/>')
    elements.append(f'<text x="{legend_x + 24}" y="{legend_y + 4}">{escape(name)}</text>')
    return elements


def _convert_to_svg_coordinates(x: float, y: float) -> tuple[float, float]:
    return round(_LEFT + _SIZE * x, 1), round(_TOP + _SIZE * (1 - y), 1)
