"""Datasets, fitting and evaluation."""
