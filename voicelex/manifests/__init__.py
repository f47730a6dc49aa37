"""Readers for the directories, manifests and shards that list audio clips."""
