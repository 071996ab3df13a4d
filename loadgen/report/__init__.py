"""Views of a summary: terminal, Markdown, JUnit, CSV and HTML."""
