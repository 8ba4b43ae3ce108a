"""Pixels, superpixels, objects and whole images become samples for the solvers."""
