"""`prove`: from a fix commit to a proof, with the tests that a project has already."""
