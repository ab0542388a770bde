"""Prefilling a large pack's passages on the machines of a Ray cluster."""
