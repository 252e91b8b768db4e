"""The run folder: its records, its lock, and its prepared and embedded rows."""
