"""From version 1, which release 0.1.0 saved, to version 2."""
