"""Records in SQLite or PostgreSQL: the lines of a record's file, one to a row."""
