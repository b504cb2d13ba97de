"""Fitting the bundled method."""
