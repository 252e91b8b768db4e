"""The HTTP application that labels texts."""
