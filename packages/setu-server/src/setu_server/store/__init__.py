"""The server's tables in the state store, and the records that every layer reads."""
