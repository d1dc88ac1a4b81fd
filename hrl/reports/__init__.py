"""Reports: figures, tables and a web page that compare runs."""
