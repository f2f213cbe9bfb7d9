"""A reader for each format. Each gives a `Source`; nothing outside this package knows a format."""
