"""The one health of each saved pipeline, which every page, command, alert and metric shows."""
