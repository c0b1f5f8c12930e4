"""Second stage: what the text in a column says, as numbers, dates or slots of a day."""
