"""From embeddings to categories: clustering, assignment, scores and the saved model."""
