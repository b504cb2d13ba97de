"""The last lines of `track`, `produce` and `submit --wait`, and their exit status."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from eyestream.tracks.metadata import SourceRecord

if TYPE_CHECKING:
    from eyestream.running.outcomes import Outcome
    from eyestream.sources import Sources

log = logging.getLogger(__name__)

# Remarks on sources beyond this many are only counted. Their metadata has what they follow from.
MOST_REMARKS = 20


def close(sources: "Sources", outcomes: Mapping[str, "Outcome"], seconds: float) -> int:
    """Say what was written and what went wrong, and return the exit status."""
    labels = sources.labels()
    ended = [(job, outcomes[job.id]) for job in sources.jobs if job.id in outcomes]
    if any(outcome.record.frames for _, outcome in ended):
        log.info("%s", _summary([outcome for _, outcome in ended], seconds))
    for job, (record, track, _) in ended:
        if record.name != job.name and track:
            log.warning(
                "%s: the name %s is taken, so its track is %s", labels[job.id], job.name, track
            )
    remarks = [
        f"{each.record.name}: {remark}" for _, each in ended for remark in each.record.remarks()
    ]
    if len(remarks) > MOST_REMARKS:
        remarks[MOST_REMARKS:] = [f"and {len(remarks) - MOST_REMARKS:,} more such remarks"]
    for line in (*remarks, *sources.notes):
        log.warning("%s", line)
    failures = [
        SourceRecord(labels[job.id], each.record.problem)
        for job, each in ended
        if each.record.problem
    ]
    return report_failures(sources.failures + failures, len(sources.jobs) + len(sources.failures))


def report_failures(failures: Sequence[SourceRecord], inputs: int) -> int:
    """Name each failure and its cause, and return the exit status."""
    if failures and inputs > 1:
        log.error("%d of %d inputs failed:", len(failures), inputs)
    for failure in failures:
        log.error("%s: %s", failure.name, failure.problem)
    return int(bool(failures))


def _summary(outcomes: Sequence["Outcome"], seconds: float) -> str:
    frames = sum(each.record.frames - each.before.frames for each in outcomes)
    line = f"tracked {frames:,} frames in {seconds:.1f} s ({frames / seconds:,.0f} a second)"
    tracks = sorted({each.track for each in outcomes if each.track and each.record.frames})
    if len(tracks) > 1:
        line += f" to {len(tracks):,} tracks in {os.path.commonpath(tracks) or '.'}"
    elif tracks:
        line += f" to {tracks[0]}"
    dropped = (
        each.record.counts.get("dropped", 0) - each.before.counts.get("dropped", 0)
        for each in outcomes
    )
    if count := sum(dropped):
        line += f"; {count:,} were dropped"
    if done := sum(bool(each.record.frames) and each.record is each.before for each in outcomes):
        line += f"; skipped {done} already done"
    return line
