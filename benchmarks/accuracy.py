"""The default model's accuracy beside MediaPipe's, and what each stage adds to it.

Usage: python benchmarks/accuracy.py DATA [--model FILE] [--no-peer]
"""

import argparse
import copy
from pathlib import Path

import footage
import measures
import numpy as np

from eyestream.shared.options import Options
from eyestream.training.datasets import load_dataset
from eyestream.vision.default.model import DefaultModel
from eyestream.vision.default.refiner import Alignment, Reading
from eyestream.vision.default.views import FACE_EYE_DISTANCE
from eyestream.vision.ipd import Ensemble
from eyestream.vision.model_file import ModelFile, read_model

CLIPS = ("webcam_smile", "dms_blinks", "presenter_1080p_hevc", "dms_head_turns")
# Every so many BioID images is made into a moving clip and a noisy one: 16 of each.
STILL_STEP = 100


class WithoutIpd(DefaultModel):
    def search(self, image, pose, roi):
        return super().search(image, pose, None)


class WithoutEyeNetwork(DefaultModel):
    """The face network's eyes, which are never taken to be steady."""

    def read(self, image, at):
        return (Reading(outwards=0, down=0, scale=0, aspect=3, hidden=0, eye_like=0),) * 2


class WithoutRefiner(WithoutEyeNetwork):
    """The detector's or the last frame's eyes, moved by IPD. Nothing is ever refused."""

    def align(self, image, pose, window, shift):
        centre = pose.centre + shift * pose.axis / FACE_EYE_DISTANCE
        return Alignment(np.inf, centre + pose.axis / 2, centre - pose.axis / 2)


def row(name, *cells):
    texts = (f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join((name, *texts)), "|", flush=True)


def header(*names):
    print()
    row(*names)
    print("|" + "---|" * len(names))


def shares(found, labels, limits):
    return " / ".join(f"{measures.within(found, labels, limit):.1f}" for limit in limits)


def detect_all(model, images):
    return [model.detect(image, Options().smallest_face(min(image.shape))) for image in images]


def over_clips(track, clips):
    return float(np.mean([measures.within(track(clip.frames), clip.eyes) for clip in clips]))


def report_stills(model, stills, peer):
    header("Stills, % with the worse eye within e", "eyestream", *(["MediaPipe"] if peer else []))
    for name, limits in (("bioid", (0.025, 0.05, 0.10)), ("lfpw", (0.10, 0.25))):
        images, labels = stills[name]
        found = [detect_all(model, images)]
        if peer:
            found.append(peer(video=False, max_faces=1 if name == "bioid" else 4)(images))
        title = f"{name}, e = {' / '.join(map(str, limits))}"
        row(title, *(shares(faces, labels, limits) for faces in found))


def report_confidence(model, stills):
    images, labels = stills["bioid"]
    found = detect_all(model, images)
    seen = np.array([bool(faces) for faces in found])
    errors = np.abs(measures.misses(found, labels))[seen]
    faces = filter(None, map(measures.nearest, found, labels))
    stated = np.array([(face.left.confidence, face.right.confidence) for face in faces])
    header("Confidence on bioid", "Eyes", "% within 0.05", "Mean error")
    for low, high in ((0, 0.5), (0.5, 0.8), (0.8, 0.95), (0.95, 1)):
        if (chosen := errors[(low < stated) & (stated <= high)]).size:
            share = 100 * np.mean(chosen <= 0.05)
            row(f"{low} to {high}", chosen.size, share, f"{chosen.mean():.3f}")


def report_clips(data, trackers, moving, noisy):
    def each(measure, clip):
        return [measure(track(clip.frames), clip) for track in trackers.values()]

    header("Video", *trackers)
    for name in CLIPS:
        clip = footage.load_clip(data, name)
        row(f"{name}, % within 0.10", *each(lambda f, c: measures.within(f, c.eyes), clip))
    row("Moving stills, % within 0.10", *(over_clips(track, moving) for track in trackers.values()))
    jitters = np.array([each(lambda f, c: measures.jitter(f, c.eyes), clip) for clip in noisy])
    row("Jitter, 1/1000 eye distances", *(f"{value:.2f}" for value in 1000 * jitters.mean(0)))
    states = each(measures.blink_states, footage.load_clip(data, "dms_blinks"))
    row("dms_blinks, % closed; % open", *(f"{shut:.1f}; {wide:.1f}" for shut, wide in states))
    clip = footage.load_clip(data, "eye_occlusion_720p")
    row("eye_occlusion_720p, % right hidden, left tracked", *each(measures.covered_right_eye, clip))
    for name in ("neg_bottles", "face_then_noface_vfr"):
        counts = each(measures.false_faces, footage.load_clip(data, name))
        row(f"{name}, false faces", *(f"{faces} in {frames}" for faces, frames in counts))
    frames, shown = footage.mosaic(data)
    ours = [track for name, track in trackers.items() if "MediaPipe" not in name]
    results = (measures.mosaic_ids(track(frames), shown) for track in ours)
    row("Mosaic: swaps; extra ids; wait", *("{}; {}; {:.2f} s".format(*one) for one in results))


def report_ablation(parts, stills, moving, faster):
    model = DefaultModel(parts)
    single = copy.copy(model)
    single.ensemble = Ensemble(model.ensemble.filters[:1], model.ensemble.biases[:1])
    header("Ablation", "bioid, e = 0.025 / 0.05 / 0.1", "Moving at 0.3", "Moving at 0.6")
    for name, variant, reuse in (
        (f"All stages, B = {len(model.ensemble.biases)}", model, True),
        ("B = 1", single, True),
        ("Without IPD", WithoutIpd(parts), True),
        ("Without the eye network", WithoutEyeNetwork(parts), True),
        ("Without the refiner", WithoutRefiner(parts), True),
        ("Without reuse", model, False),
    ):
        images, labels = stills["bioid"]
        cells = [shares(detect_all(variant, images), labels, (0.025, 0.05, 0.10))]
        for clips in (moving, faster):
            found = [
                faces
                for clip in clips
                for faces in measures.in_runs(variant, Options(reuse=reuse))(clip.frames)
            ]
            share = measures.within(found, np.concatenate([clip.eyes for clip in clips]))
            tracked = np.mean([face.status == "tracked" for faces in found for face in faces])
            cells.append(f"{share:.1f} ({tracked:.0%} tracked)")
        row(name, *cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of bioid, lfpw, videos and reference")
    parser.add_argument("--model", help="a default model other than the bundled one")
    parser.add_argument("--no-peer", action="store_true", help="leave MediaPipe out")
    arguments = parser.parse_args()
    data, parts = arguments.data, ModelFile.unpack(read_model(arguments.model)).parts
    model = DefaultModel(parts)

    def peer(**options):
        from peer import Peer

        def track(frames):
            with Peer(data / "models" / "face_landmarker.task", **options) as landmarker:
                return [landmarker.update(frame) for frame in frames]

        return track

    trackers = {"Files": measures.in_runs(model), "Tracker": measures.in_steps(model)}
    if not arguments.no_peer:
        # MediaPipe smooths its landmarks when asked for one face, and not when asked for more.
        trackers |= {"MediaPipe": peer(), "MediaPipe, unsmoothed": peer(max_faces=2)}
    samples = {name: load_dataset(data / name) for name in ("bioid", "lfpw")}
    stills = {
        name: ([sample.image() for sample in labelled], measures.still_labels(labelled))
        for name, labelled in samples.items()
    }
    rng, chosen = np.random.default_rng(0), samples["bioid"][::STILL_STEP]
    moving = [footage.moving(sample, rng) for sample in chosen]
    faster = [footage.moving(sample, rng, speed=0.6) for sample in chosen]
    report_stills(model, stills, None if arguments.no_peer else peer)
    report_confidence(model, stills)
    report_clips(data, trackers, moving, [footage.noisy(sample, rng) for sample in chosen])
    report_ablation(parts, stills, moving, faster)


if __name__ == "__main__":
    main()
