"""The accuracy measures, shared by the benchmark and by the tests of its floors.

A tracker here is a function from (n, height, width) frames to a list of faces for each frame.
"""

import numpy as np
from footage import FPS, MOSAIC, SHAPE

from eyestream.shared.options import Options
from eyestream.tracks.identities import Identities
from eyestream.vision.tracking import step, track_run

RUN = 32
DEFAULTS = Options()


def in_runs(model, options=DEFAULTS):
    """Track as `eyestream track` does a file: in runs that share nothing but one frame."""

    def track(frames):
        identities, sightings = Identities(), []
        for start in range(0, len(frames), RUN):
            lead = min(start, 1)
            sightings += track_run(model, frames[start - lead : start + RUN], lead, options)
        return [identities.assign(sighting) for sighting in sightings]

    return track


def in_steps(model, options=DEFAULTS):
    """Track as `Tracker` and cameras do: a frame at a time."""

    def track(frames):
        identities, memory, found = Identities(), None, []
        for frame in frames:
            sighting, memory = step(model, frame, memory, options)
            found.append(identities.assign(sighting))
        return found

    return track


def pupils(face):
    return np.array([complex(face.left.x, face.left.y), complex(face.right.x, face.right.y)])


def nearest(faces, eyes):
    """The face closest to the labelled pupils, if there is any."""
    return min(faces, key=lambda face: np.abs(pupils(face) - eyes).max(), default=None)


def misses(found, labels):
    """(n, 2) offsets from the labels in eye distances, infinite for a missed face."""
    return np.array(
        [
            (pupils(nearest(faces, eyes)) - eyes) / abs(eyes[0] - eyes[1])
            if faces
            else [np.inf] * 2
            for faces, eyes in zip(found, labels, strict=True)
            if np.isfinite(eyes).all()
        ]
    )


def within(found, labels, limit=0.10):
    """The percentage of labelled faces whose worse eye is within the limit."""
    return 100 * np.mean(np.abs(misses(found, labels)).max(1) <= limit)


def still_labels(samples):
    return np.array([[complex(*sample.left), complex(*sample.right)] for sample in samples])


def jitter(found, labels):
    """The RMS step of a pupil between frames, in eye distances; NaN if the face is ever missed."""
    return np.sqrt(np.mean(np.abs(np.diff(misses(found, labels), axis=0)) ** 2))


def blink_states(found, clip):
    """Percentages: of eyes with an aspect under 0.10 called closed, and over 0.25 called open."""
    faces = map(nearest, found, clip.eyes)
    states = np.array([(f.left.state, f.right.state) if f else ("", "") for f in faces])
    shut, wide = states[clip.aspects < 0.10], states[clip.aspects > 0.25]
    return 100 * np.mean(shut == "closed"), 100 * np.mean(wide == "open")


def covered_right_eye(found, clip, start=128):
    """The percentage of frames with the right eye hidden and the left seen within 0.10."""
    good = [
        (face := nearest(faces, eyes)) is not None
        and face.right.state == "hidden"
        and face.left.state != "hidden"
        and abs(pupils(face)[0] - eyes[0]) <= 0.10 * abs(eyes[0] - eyes[1])
        for faces, eyes in zip(found[start:], clip.eyes[start:], strict=True)
    ]
    return 100 * np.mean(good)


def false_faces(found, clip):
    """How many faces are reported from the first frame without a label on, in how many frames."""
    start = np.isnan(clip.eyes[:, 0]).argmax()
    return sum(map(len, found[start:])), len(found) - start


def mosaic_ids(found, shown):
    """Ids that passed to another person, extra ids of one person, and the longest wait in seconds.

    Someone who is seen again in another tile counts as another person.
    """
    ids, first = [set() for _ in MOSAIC], [np.inf] * len(MOSAIC)
    for index, faces in enumerate(found):
        for face in faces:
            middle = pupils(face).mean()
            entry = shown[index, 2 * (middle.imag >= SHAPE[0]) + (middle.real >= SHAPE[1])]
            if entry >= 0:
                ids[entry].add(face.id)
                first[entry] = min(first[entry], index)
    swaps = sum(map(len, ids)) - len(set().union(*ids))
    wait = max(seen - start for seen, (_, _, start, _) in zip(first, MOSAIC, strict=True))
    return swaps, sum(len(own) - 1 for own in ids if own), wait / FPS
