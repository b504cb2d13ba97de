"""The worker loop: take frames from Redis, analyse them, and hand in the results."""
