"""From embeddings to found categories: clustering, refining, estimating K and scoring."""
