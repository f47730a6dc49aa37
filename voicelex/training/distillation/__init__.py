"""Distillation of the compact encoder from larger teacher models."""
