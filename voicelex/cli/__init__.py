"""The command-line interface. It is the only package that prints."""
