"""Reading sources in a private network, through a process there that only dials out."""
