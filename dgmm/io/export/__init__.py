"""A finished output in other formats. Each is streamed, or read from a coarse level."""
