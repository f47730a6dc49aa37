"""Building and validating the bundled weights."""
