"""Sample rows of a scope's latest commits, by which a target is seen to have lost writes."""
