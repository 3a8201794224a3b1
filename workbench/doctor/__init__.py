"""`gpuwb doctor`: what works on a machine, and how to fix the rest."""
