"""Making, changing, prefilling and moving packs."""
