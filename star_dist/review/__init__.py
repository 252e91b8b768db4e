"""The page on which a user works on a run's categories, and its server."""
