"""What a method is, and the helpers that methods share."""
