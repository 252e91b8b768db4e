"""What a search tries and what it records. `cluster` runs its trials."""
