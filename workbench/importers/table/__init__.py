"""Reading any profiler's tables: headings, rows, numbers and units."""
