"""The statistics. EM sees data only as a function from a mixture to its moments."""
