"""What is taken out of a text before the encoder reads it, and how that is learned."""
