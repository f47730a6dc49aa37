"""Fine-tuning of a trained encoder, which can also narrow it, with its own outputs as one of the teachers."""
