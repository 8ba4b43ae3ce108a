"""Plots and the comparison report. They draw on a given figure, with neither Qt nor pyplot."""
