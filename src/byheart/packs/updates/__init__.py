"""Comparing a pack with the files on disk."""
