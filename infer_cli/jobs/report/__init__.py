"""`--report`: one self-contained HTML page in which to review and correct results."""
