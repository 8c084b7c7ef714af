"""What the readers of the Postgres and MySQL logs share."""
