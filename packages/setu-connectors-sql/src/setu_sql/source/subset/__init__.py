"""A part of a database in which every foreign key holds."""
