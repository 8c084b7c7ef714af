"""A column's type in a table, and its values on the way in and out."""
