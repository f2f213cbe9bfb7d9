"""Listeners to progress events, and what a finished run shows."""
