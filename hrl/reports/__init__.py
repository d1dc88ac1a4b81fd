"""From runs to figures, tables and a page."""
