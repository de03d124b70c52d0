"""`castwell eval`: extracts labelled rows, and says how right the records are."""
