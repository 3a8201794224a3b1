"""Tables that a person typed."""
