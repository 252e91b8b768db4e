"""The user's edits, the taxonomy that follows from them, and carrying both to a new run."""
