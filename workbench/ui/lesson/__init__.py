"""The screen with a lesson in front of it."""
