"""The root unit that installs a signed release, and returns to the old one if it fails."""
