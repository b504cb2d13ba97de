"""Publish recorded videos as runs of frames."""
