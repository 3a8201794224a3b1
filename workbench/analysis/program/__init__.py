"""What a whole run's figures imply: where its time went, and its weighted metrics."""
