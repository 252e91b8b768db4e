"""Input files, read as validated Arrow batches, and output files."""
