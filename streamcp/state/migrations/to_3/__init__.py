"""From version 2, which release 0.2.0 saved, to version 3."""
