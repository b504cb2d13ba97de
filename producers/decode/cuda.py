"""Decoding on an NVIDIA card. The commands import this to check for one, so it loads PyAV late."""

import ctypes
import re
from functools import cache
from typing import Any

from eyestream.producers.decode.refusals import Refused
from eyestream.shared.options import Options

# Their standards fix every pixel, so the card gives the processor's luma. It would decode JPEG,
# MPEG-2 and MPEG-4 too, but to other values. PyAV's decoder for AV1 cannot use a card.
CODECS = ("h264", "hevc", "vp8", "vp9")
# Every card that has the codec has these. Any other may fall back to software, and needs threads.
_COMMON_PROFILES = ("Baseline", "Constrained Baseline", "Main", "High", "Main 10", "Profile 0")
# The formats in which a card's frames arrive. Software gives 4:4:4 in the last of them too.
_FROM_CARD = re.compile(r"nv\d\d|p[024]1\dle|yuv444p(16le|1\dmsble)?")


def check_decoder(options: Options) -> None:
    """Raise an InputError at once if the options ask for a card that cannot be used."""
    if options.decoder == "cuda" and (cause := _missing()):
        raise Refused(f"--decoder cuda cannot be used: {cause}. Give --decoder cpu")


def accelerator(options: Options) -> Any:
    """What `av.open` takes as `hwaccel`: None for the processor."""
    check_decoder(options)
    return _accelerator()[0] if options.decoder == "cuda" else None


def needs_threads(decoder: Any) -> bool:
    """On a card, threads only take its memory."""
    return not decoder.is_hwaccel or decoder.profile not in _COMMON_PROFILES


def software_note(decoder: Any, frame: Any) -> str:
    """Why a frame was not decoded on the card that was asked for, or "" if it was."""
    codec = decoder.codec.canonical_name
    if not decoder.is_hwaccel:
        return (
            f"decoded in software: --decoder cuda is for {', '.join(CODECS)}, and this is {codec}"
        )
    if _FROM_CARD.fullmatch(frame.format.name):
        return ""
    kind = f"{codec} {decoder.profile or ''}".strip()
    return f"decoded in software: the card did not take {kind} at {frame.width}x{frame.height}"


@cache
def _missing() -> str:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "this machine has no NVIDIA driver"
    if status := driver.cuInit(0):
        cause = ctypes.c_char_p()
        driver.cuGetErrorString(status, ctypes.byref(cause))
        return f"the NVIDIA driver says: {(cause.value or b'error %d' % status).decode()}"
    try:
        ctypes.CDLL("libnvcuvid.so.1")
    except OSError:
        return (
            "the driver's video library, libnvcuvid, is missing "
            "(a container needs NVIDIA_DRIVER_CAPABILITIES=compute,video)"
        )
    return ""


@cache
def _accelerator() -> tuple[Any, Any]:
    """All decoders of a process share one context. The second value keeps it between videos."""
    import av
    from av.codec.hwaccel import HWAccel

    try:
        settings = HWAccel("cuda", allow_software_fallback=True, options={"primary_ctx": "1"})
        return settings, settings.create(av.Codec("h264", "r"))
    except (av.FFmpegError, NotImplementedError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "this build of PyAV lacks it"
        raise Refused(f"--decoder cuda cannot be used: {cause}. Give --decoder cpu") from None
