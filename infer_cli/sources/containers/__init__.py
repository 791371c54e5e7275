"""Archives and tables, which hold many images in one file. That file may be local or remote."""
