"""Running a job: its streams, their parts, and the commit loop."""
