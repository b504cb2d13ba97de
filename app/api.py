"""The pipeline as an iterator."""
