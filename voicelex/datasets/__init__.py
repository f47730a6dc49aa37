"""Labeled data for training and evaluation."""
