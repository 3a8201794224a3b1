"""What one kernel's figures imply: its occupancy, limit, roofline and derived metrics."""
