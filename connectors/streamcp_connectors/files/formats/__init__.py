"""First stage: from paths to bytes, and from bytes to a `Sheet` of cells."""
