"""Results as people read them: a page of sentences, tables and charts, saved as HTML, PDF and CSV."""
