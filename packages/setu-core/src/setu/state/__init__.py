"""What a copy stores between runs, and under which key."""
