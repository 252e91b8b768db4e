"""The categories of a model, and the one function that assigns texts to them."""
