"""The compact encoder, which is the front end of every model."""
