"""From paths to records: finding files, the one streaming loop, and writers."""
