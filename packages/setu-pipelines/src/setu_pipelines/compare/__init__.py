"""Reading a target back, in a form whose values can be compared with the source's."""
