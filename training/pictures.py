"""Pictures of an evaluation. Needs matplotlib, which the `plot` extra installs."""

import io
from collections.abc import Sequence
from math import ceil

import numpy as np
from matplotlib.figure import Figure

from eyestream.training.evaluation import LIMITS, Outcome, by_eye

# The sheet: few enough to see a pupil in each, and with room left beside the missed faces.
SHEET_COLUMNS, SHEET_CASES, SHEET_MISSES = 6, 24, 6
# Eye distances shown on each side of the eyes' middle.
SHEET_REACH = 1.2


def error_plot(outcomes: Sequence[Outcome], title: str) -> Figure:
    """The share of all faces within each error, so that missed faces keep a curve below 100%."""
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    limits = np.linspace(0, LIMITS[-1], 251)
    for eye, errors in by_eye(np.array([outcome.errors for outcome in outcomes])).items():
        within = np.searchsorted(np.sort(errors), limits, side="right")
        axes.plot(limits, 100 * within / len(errors), label=f"{eye} eye")
    found = 100 * np.mean([outcome.face is not None for outcome in outcomes])
    axes.axhline(float(found), color="grey", linestyle=":", label=f"faces found, {found:.1f}%")
    axes.set(xlim=(0, LIMITS[-1]), ylim=(0, 101), xticks=(0, *LIMITS))
    axes.set(xlabel="Error, in eye distances", ylabel=f"% of {len(outcomes)} faces within it")
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    return figure


def worst_cases(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """The faces with the largest errors, worst first, and then some that were missed."""
    missed = [outcome for outcome in outcomes if outcome.face is None][:SHEET_MISSES]
    found = [outcome for outcome in outcomes if outcome.face is not None]
    found.sort(key=lambda outcome: -max(outcome.errors))
    return found[: SHEET_CASES - len(missed)] + missed


def worst_sheet(outcomes: Sequence[Outcome], title: str) -> Figure:
    """The worst cases, with the labels as green circles and the model's eyes as red crosses."""
    cases = worst_cases(outcomes)
    rows = ceil(len(cases) / SHEET_COLUMNS)
    figure = Figure(figsize=(2.2 * SHEET_COLUMNS, 2.5 * rows + 0.4), layout="constrained")
    figure.suptitle(f"{title}: labels are green circles, the model red crosses", parse_math=False)
    for index, outcome in enumerate(cases):
        sample, face = outcome
        axes = figure.add_subplot(rows, SHEET_COLUMNS, index + 1)
        middle = np.add(sample.left, sample.right) / 2
        reach = SHEET_REACH * sample.interocular_distance
        (left, top), (right, bottom) = np.array([middle - reach, middle + reach], int).clip(0)
        part = sample.image()[top:bottom, left:right].copy()  # A copy lets the rest be freed.
        axes.imshow(part, "gray", extent=(left, left + part.shape[1], top + part.shape[0], top))
        axes.plot(*np.transpose([sample.left, sample.right]), "o", color="lime", fillstyle="none")
        if face:
            axes.plot([face.left.x, face.right.x], [face.left.y, face.right.y], "r+", markersize=9)
        verdict = f"error {max(outcome.errors):.2f}" if face else "face missed"
        axes.set_title(f"{sample.path.name[-28:]}\n{verdict}", fontsize=9, parse_math=False)
        axes.set_axis_off()
    return figure


def encode(figure: Figure, suffix: str) -> bytes:
    """The figure as the bytes of a file with this suffix."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=suffix.lower().removeprefix("."))
    return buffer.getvalue()
