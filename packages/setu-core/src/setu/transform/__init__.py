"""Taking rows through a stream's steps."""
