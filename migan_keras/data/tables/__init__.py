"""Tables: CSV files, column types, and the encoding of rows as vectors."""
