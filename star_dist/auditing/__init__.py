"""How right a run is, by a random sample of its rows that a person has named."""
