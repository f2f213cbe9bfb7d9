"""Hot loops: arrays in, arrays out, no knowledge of files or schedulers."""
