"""Superpixels: how they are drawn, which of them touch, and their views."""
