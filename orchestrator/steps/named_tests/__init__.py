"""A harness that names tests of the project: under pytest, or any runner that writes JUnit XML."""
