"""Real parts for tests and benchmarks: processes, Redis, clips, an RTSP server and faults."""
