"""The engine that runs the stages on Ray. No other package imports Ray."""
