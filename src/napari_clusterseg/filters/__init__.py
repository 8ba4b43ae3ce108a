"""Filters on (C, Z, Y, X) float32 planes. Each says how far it reaches, and mirrors borders."""
