"""What eyestream is measured against: bare decoding, and MediaPipe behind the same decoder.

Prints the frames and the CPU seconds that they took after start-up.
Usage: python benchmarks/baseline.py VIDEO [MEDIAPIPE_MODEL [FACES]]
"""

import sys
import time
from contextlib import ExitStack
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter


def main(video, model=None, faces="1"):
    with ExitStack() as stack:
        container = stack.enter_context(av.open(video))
        # One thread takes the least CPU time for each frame.
        container.streams.video[0].codec_context.thread_count = 1
        if model:
            from peer import Peer

            peer = stack.enter_context(Peer(Path(model), max_faces=int(faces)))
        to_rgb, began, count = VideoReformatter(), None, 0
        for frame in container.decode(video=0):
            if model:
                rgb = to_rgb.reformat(frame, format="rgb24", threads=1).to_ndarray()
                peer.landmarks(np.ascontiguousarray(np.rot90(rgb, frame.rotation // 90)))
            count += began is not None
            began = began or time.process_time()
        print(count, time.process_time() - began)


if __name__ == "__main__":
    main(*sys.argv[1:])
