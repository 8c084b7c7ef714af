"""From options to a frozen job plan, and from stored state to where each copy starts."""
