"""The on-disk checkpoint format, its migrations, model cards and Hub access."""
