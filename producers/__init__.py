"""Decode files and cameras, and publish their frames."""
