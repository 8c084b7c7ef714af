"""Where columns and rows came from."""
