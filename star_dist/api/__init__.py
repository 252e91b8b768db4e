"""What `from star_dist import ...` gives."""
