"""Fitting the two published methods."""
