"""Label sets, the answer to a forecast of probabilities."""
