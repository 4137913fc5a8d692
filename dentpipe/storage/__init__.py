"""The files of a home: layout, records, atomic writes and locks. No other package builds a path in it."""
