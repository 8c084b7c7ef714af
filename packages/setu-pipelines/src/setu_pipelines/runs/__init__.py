"""Running a pipeline, and recording the run."""
