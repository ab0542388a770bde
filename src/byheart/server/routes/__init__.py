"""byheart's own routes, and embeddings."""
