"""What a search tries and what it records. Running it is the job of `cluster`."""
