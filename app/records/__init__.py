"""File jobs: `castwell batch` and `castwell extract` turn a table or a folder into records.

`job.py` runs both. `tasks.py` asks the server about one row, `reading.py` and `folder.py` give the
rows, and `output.py` keeps the results. `labelled/` reads the files from which `evaluation/` and
`tuning/` work.
"""
