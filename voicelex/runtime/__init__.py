"""How encoders are loaded, batched, threaded and assigned to devices."""
