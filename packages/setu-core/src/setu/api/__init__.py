"""The functions that programs and hosts call."""
