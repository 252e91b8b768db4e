"""The engine that runs every stage in this process. It never imports Ray."""
