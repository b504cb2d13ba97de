"""Bagging IPD and the Bayesian locator, as published."""
