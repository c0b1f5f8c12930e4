"""Last stage: the engine's rows, from all the files together."""
