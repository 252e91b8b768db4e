"""Modules that turn a batch of prepared rows into embeddings."""
