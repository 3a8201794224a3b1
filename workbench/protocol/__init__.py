"""The messages between gpuwb's processes, and the channel that carries them."""
