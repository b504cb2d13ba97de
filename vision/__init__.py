"""Arrays in, faces out. Nothing here knows of Redis or of files of tracks."""
