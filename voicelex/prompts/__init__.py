"""Prompts compiled to constraints on the voice vector, and their match results."""
