"""From files, URLs, cameras and stills to timed frames. Nothing here knows of Redis."""
