"""The stages of a run, each written once. An engine decides only where they run."""
