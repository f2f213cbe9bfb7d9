"""Bytes and metadata: images in, results and models out."""
