"""Running a release from its archive: here, under emulation or on a board."""
