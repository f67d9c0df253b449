"""Running a bundle where it will live, and judging what it did."""
