"""Reading a source: ahead, at a rate, and more than once."""
