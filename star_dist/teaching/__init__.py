"""A user's answers: which texts to ask about, and how the model follows the answers."""
