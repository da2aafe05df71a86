"""The library's own back ends, their arguments and their settings."""
