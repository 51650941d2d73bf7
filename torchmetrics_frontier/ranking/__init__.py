"""Several models against one reference."""
