"""The categories over time, and by the user's own columns."""
