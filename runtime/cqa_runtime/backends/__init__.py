"""The back ends, which all compute one formula."""
