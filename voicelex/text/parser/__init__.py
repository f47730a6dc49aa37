"""The prompt parser, which converts text to clauses."""
