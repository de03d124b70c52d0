"""`castwell batch`: a file of texts to a file of records."""
