"""Describes a matplotlib figure as the chart that E2B's clients expect beside its picture."""

from __future__ import annotations

import math
import sys

import sable_report as report

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_POINTS = 100_000  # of one plot; a larger one is of the type "unknown"


def _is(artist: object, kind: str) -> bool:
    return type(artist).__name__ == kind


def _label(artist: Any, otherwise: str) -> str:
    label = str(artist.get_label() or "_")
    return otherwise if label.startswith("_") else label  # as a legend has it


def _scale(axis: Any) -> str:
    converter = type(axis.get_converter() if hasattr(axis, "get_converter") else axis.converter).__name__
    if "Date" in converter:
        return "datetime"
    if "Period" in converter:
        raise ValueError("pandas counts periods in units of its own")
    return "categorical" if "Category" in converter else str(axis.get_scale())


def _values(axis: Any, numbers: Any) -> list[Any]:
    """Turn places on an axis back into what was plotted."""
    scale, places = _scale(axis), [float(number) for number in numbers]
    if scale == "datetime":
        return [sys.modules["matplotlib.dates"].num2date(place).isoformat() for place in places]
    return axis.get_major_formatter().format_ticks(places) if scale == "categorical" else places


def _points(plot: Any, series: list[tuple[str, Any]]) -> dict[str, object]:
    if sum(len(points) for _, points in series) > MAX_POINTS:
        report.truncated()
        raise ValueError("too many points")
    elements = []
    for label, points in series:
        drawn = [(x, y) for x, y in points.tolist() if None not in (x, y) and math.isfinite(x + y)]
        xs, ys = _values(plot.xaxis, (x for x, _ in drawn)), _values(plot.yaxis, (y for _, y in drawn))
        elements.append({"label": label, "points": [[x, ys[i]] for i, x in enumerate(xs)]})
    chart: dict[str, object] = {"elements": elements}
    for name, axis in ("x", plot.xaxis), ("y", plot.yaxis):
        chart[f"{name}_scale"], chart[f"{name}_ticks"] = _scale(axis), _values(axis, axis.get_majorticklocs())
        chart[f"{name}_tick_labels"] = [tick.get_text() for tick in axis.get_majorticklabels()]
    return chart


def _bars(plot: Any) -> list[dict[str, object]]:
    """Name each bar by its tick, or by its place if the ticks are not one for each bar."""
    elements: list[dict[str, object]] = []
    for number, group in enumerate(plot.containers):
        upright = group.orientation != "horizontal"
        axis = plot.xaxis if upright else plot.yaxis
        ticks = axis.get_majorticklocs()
        names = [tick.get_text() for tick in axis.get_majorticklabels()]
        named = _scale(axis) == "categorical" or _is(axis.get_major_locator(), "FixedLocator")
        for bar in group:
            place = bar.get_x() + bar.get_width() / 2 if upright else bar.get_y() + bar.get_height() / 2
            label = names[abs(ticks - place).argmin()] if named else _values(axis, [round(place, 9)])[0]
            value = float(bar.get_height() if upright else bar.get_width())
            if math.isfinite(value):
                elements.append(
                    {"label": str(label), "group": _label(group, f"Group {number}"), "value": value}
                )
    return elements


def _contents(plot: Any) -> dict[str, object]:
    """Raise ValueError for a plot that is not wholly of one known kind."""
    lines, dots, shapes, groups = plot.lines, plot.collections, plot.patches, plot.containers
    if plot.name != "rectilinear" or plot.images or sum(map(bool, (lines, dots, shapes))) != 1:
        raise ValueError("not of one kind")
    # A box plot is lines too, of which some have only markers. A rule across the plot is not in data's units.
    if lines and all(
        line.get_linestyle() != "None" and line.get_transform() == plot.transData for line in lines
    ):
        series = [(_label(line, f"Line {i}"), line.get_xydata()) for i, line in enumerate(lines)]
        return {"type": "line", **_points(plot, series)}
    if dots and all(_is(group, "PathCollection") for group in dots):
        series = [(_label(group, f"Group {i}"), group.get_offsets()) for i, group in enumerate(dots)]
        return {"type": "scatter", **_points(plot, series)}
    if shapes and groups and all(_is(group, "BarContainer") for group in groups):
        return {"type": "bar", "elements": _bars(plot)}
    if shapes and all(_is(shape, "Wedge") for shape in shapes):
        return {
            "type": "pie",
            "elements": [
                {"label": w.get_label(), "angle": abs(float(w.theta2 - w.theta1)), "radius": float(w.r)}
                for w in shapes
            ],
        }
    raise ValueError("of no known kind")


def _unit(label: str) -> str | None:
    """Return the s of "Time (s)" or "Time [s]"."""
    opening = {")": "(", "]": "["}.get(label[-1:])
    return label[label.rindex(opening) + 1 : -1] if opening and opening in label else None


def _plot(plot: Any) -> dict[str, object]:
    chart: dict[str, object] = {"type": "unknown", "title": plot.get_title() or None, "elements": []}
    for name, label in ("x", plot.get_xlabel()), ("y", plot.get_ylabel()):
        chart[f"{name}_label"], chart[f"{name}_unit"] = label or None, _unit(label)
    try:
        return {**chart, **_contents(plot)}
    except ValueError:
        return chart


def describe(figure: Any) -> dict[str, object]:
    """The figure must have been drawn, or its ticks have no labels."""
    plots = [_plot(plot) for plot in figure.axes if plot.get_label() != "<colorbar>"]
    if len(plots) == 1:
        return plots[0]
    title = getattr(figure, "_suptitle", None)
    return {"type": "superchart", "title": title and title.get_text(), "elements": plots}
