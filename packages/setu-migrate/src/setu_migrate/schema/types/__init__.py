"""Each engine's types in the model, and the model's types in each engine."""
