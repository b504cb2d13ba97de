"""Eye positions and openness over time, with blinks and gaps marked."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from io import BytesIO
from math import nan
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from eyestream.tracks.events import EventFinder
from eyestream.tracks.schema import Frame

# More lines than this cannot be told apart; the faces seen longest are shown.
MAX_FACES = 6
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#56b4e9", "#000000")
_MARKS = {"blink": "#fbe7a1", "no face": "#d0d0d0", "dropped or error": "#f0a0a0"}
_PANELS = ("x (pixels)", "y (pixels)", "openness")


def plot_track(frames: Iterable[Frame], kind: str) -> bytes:
    """The plot of one source, as the bytes of a png, svg or pdf file."""
    # Per face, rows of: frame, time, then x, y and openness for the left eye and for the right.
    series: dict[int, array[float]] = defaultdict(lambda: array("d"))
    spans: dict[str, list[list[float]]] = {name: [] for name in _MARKS}
    finder, gap, source, times = EventFinder(), None, "", list[float]()
    for frame in frames:
        source, times[1:] = frame.source, [frame.time]
        spans["blink"] += ([blink.start, blink.duration] for blink in finder.add(frame))
        if gap:
            spans[gap][-1][1] = frame.time - spans[gap][-1][0]
        now = (
            None if frame.faces else "no face" if frame.status == "no_face" else "dropped or error"
        )
        if now and now != gap:
            spans[now].append([frame.time, 0.0])
        gap = now
        for face in frame.faces:
            series[face.id].extend((frame.frame, frame.time))
            for eye in (face.left, face.right):
                series[face.id].extend(
                    (eye.x, eye.y, nan if eye.openness is None else eye.openness)
                )
    spans["blink"] += ([blink.start, blink.duration] for blink in finder.finish())

    figure = Figure(figsize=(10, 6), layout="constrained")
    panels = figure.subplots(len(_PANELS), sharex=True)
    shown = sorted(sorted(series, key=lambda face: -len(series[face]))[:MAX_FACES])
    legend = _draw_faces(panels, {face: series[face] for face in shown})
    for name, colour in _MARKS.items():
        if spans[name]:
            legend.append(Patch(color=colour, label=name))
            for panel in panels:
                across = panel.get_xaxis_transform()
                panel.broken_barh(spans[name], (0, 1), color=colour, transform=across, zorder=0)
    for panel, label in zip(panels, _PANELS, strict=True):
        panel.set_ylabel(label)
        panel.spines[["top", "right"]].set_visible(False)
    panels[1].invert_yaxis()
    panels[2].set(ylim=(-0.05, 1.05), xlabel="time (seconds)")
    if times[-1] > times[0]:
        panels[2].set_xlim(times[0], times[-1])
    left_out = f" ({len(shown)} of {len(series)} faces)" if len(shown) < len(series) else ""
    panels[0].set_title(source + left_out, loc="left", parse_math=False)
    figure.legend(handles=legend, loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(file := BytesIO(), format=kind, dpi=100)
    return file.getvalue()


def _draw_faces(panels: Sequence[Any], series: "dict[int, array[float]]") -> list[Any]:
    """Draw the lines, and return their entries for the legend."""
    legend: list[Any] = []
    for colour, (face, values) in zip(_COLOURS, series.items(), strict=False):
        rows = np.frombuffer(values).reshape(-1, 8)
        # A line must not bridge the frames in which its face is missing.
        rows = np.insert(rows, np.flatnonzero(np.diff(rows[:, 0]) > 1) + 1, nan, axis=0)
        for side, first, alpha in (("left", 2, 1.0), ("right", 5, 0.45)):
            style: dict[str, Any] = {"color": colour, "alpha": alpha, "linewidth": 1.3}
            legend.append(Line2D([], [], label=f"face {face}, {side} eye", **style))
            for column, panel in enumerate(panels, first):
                panel.plot(rows[:, 1], rows[:, column], "." if len(rows) == 1 else "-", **style)
    return legend
