"""Pure functions of one block of pixels."""
