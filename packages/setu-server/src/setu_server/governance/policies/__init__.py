"""What a document's `policy` enforces."""
