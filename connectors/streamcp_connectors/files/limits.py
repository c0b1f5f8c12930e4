"""What the file readers accept. Past a limit they refuse at once, before memory is spent."""

MAX_BYTES = 2**30  # one text file or workbook, decompressed
MAX_LINE_BYTES = 2**20
MAX_COLUMNS = 2_000
MAX_SHEET_CELLS = 50_000_000  # the rectangle that a worksheet spans, empty cells included
MAX_PARQUET_CELLS = 500_000_000  # rows times columns, read into memory
MAX_JSON_CELLS = 200_000_000  # objects times distinct keys
MAX_RESHAPED_CELLS = 200_000_000  # once columns have become rows, or rows columns
MAX_BAD_ROWS = 1_000_000  # in one file
MAX_ROWS_ABOVE_HEADER = 100
