"""Objects on a web server or in S3. Only `kind.py` is imported before a URL is named."""
