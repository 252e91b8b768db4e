"""Names for categories: from keywords, and from a language model."""
