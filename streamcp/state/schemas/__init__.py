"""One file for each component of saved state: its version, its layout today, and its checks."""
