"""Changing, serving and moving memories."""
