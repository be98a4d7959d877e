"""Rendering a tape as SVG: a column of steps, with the leaves that they read on the left."""

from html import escape
from itertools import pairwise
from typing import NamedTuple

WIDTH, HEIGHT, GAP, MARGIN = 270, 40, 16, 12
FILL_COLOURS = {"step": "#e8f0fb", "parameter": "#fdeccd", "constant": "#eeeeee"}
GRADIENT_COLOUR, CONSTANT_COLOUR = "#c2410c", "#8a8a8a"


class Box(NamedTuple):
    title: str
    detail: str
    kind: str
    inputs: list[int]
    has_gradient: bool


def render_svg(boxes: list[Box]) -> str:
    """Render `boxes`, which are in topological order.

    Orange arrows point backward, along the gradient. Grey arrows point forward, from a constant.
    """
    corners = _compute_layout(boxes)
    steps = [index for index, box in enumerate(boxes) if box.inputs]
    arrows = [
        _render_arrow(corners[source], corners[step], boxes[source], is_next=source == previous)
        for previous, step in pairwise([-1, *steps])
        for source in dict.fromkeys(boxes[step].inputs)
    ]
    width = 2 * (WIDTH + MARGIN) + 8 * GAP
    height = max((y for _, y in corners), default=0) + HEIGHT + MARGIN
    markers = "".join(
        f'<marker id="head{colour[1:]}" markerWidth="7" markerHeight="6" refX="7" refY="3" '
        'orient="auto-start-reverse" '
        f'markerUnits="userSpaceOnUse"><path d="M0 0L7 3L0 6z" fill="{colour}"/></marker>'
        for colour in (GRADIENT_COLOUR, CONSTANT_COLOUR)
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" '
        f'font-family="sans-serif"><defs>{markers}</defs><rect width="100%" height="100%" '
        'fill="white"/>\n'
        + "\n".join([*arrows, *map(_render_box, corners, boxes, strict=True)])
        + "\n</svg>\n"
    )


def _compute_layout(boxes: list[Box]) -> list[tuple[int, int]]:
    """Return each box's top-left corner. A step shares a row with a leaf directly before it."""
    corners, row = [], -1
    for index, box in enumerate(boxes):
        row += not (box.inputs and index and not boxes[index - 1].inputs)
        x = MARGIN + (WIDTH + 3 * GAP) * bool(box.inputs)
        corners.append((x, MARGIN + row * (HEIGHT + GAP)))
    return corners


def _render_arrow(start: tuple[int, int], end: tuple[int, int], source: Box, is_next: bool) -> str:
    (x0, y0), (x1, y1), middle = start, end, HEIGHT // 2
    right, start_y = x0 + WIDTH, y0 + middle
    if not source.inputs:
        end_y = y1 + (middle if y0 == y1 else middle // 2)
        path = f"M{right} {start_y}C{x1 - GAP} {start_y} {x1 - 2 * GAP} {end_y} {x1} {end_y}"
    elif is_next:
        path = f"M{x0 + WIDTH // 2} {y0 + HEIGHT}V{y1}"
    else:  # curve around the steps in between
        control_x = right + min(6 * GAP, (y1 - y0) // 3)
        end_y = y1 + middle
        path = f"M{right} {start_y}C{control_x} {start_y} {control_x} {end_y} {right} {end_y}"
    colour = GRADIENT_COLOUR if source.has_gradient else CONSTANT_COLOUR
    style = f'fill="none" stroke="{colour}" stroke-width="1.5"'
    marker_end = "start" if source.has_gradient else "end"
    return f'<path d="{path}" {style} marker-{marker_end}="url(#head{colour[1:]})"/>'


def _render_box(corner: tuple[int, int], box: Box) -> str:
    x, y = corner
    return (
        f'<rect x="{x}" y="{y}" width="{WIDTH}" height="{HEIGHT}" rx="6" '
        f'fill="{FILL_COLOURS[box.kind]}" stroke="#999"/>'
        f'<text x="{x + 10}" y="{y + 17}" font-size="13" font-weight="bold" '
        f'xml:space="preserve">{escape(box.title)}</text>'
        f'<text x="{x + 10}" y="{y + 32}" font-size="11" fill="#444" '
        f'xml:space="preserve">{escape(box.detail)}</text>'
    )
