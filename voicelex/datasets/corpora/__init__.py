"""One reader for each labeled corpus."""
