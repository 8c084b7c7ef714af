"""The sink that every format shares."""
