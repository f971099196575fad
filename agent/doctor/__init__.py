"""Diagnoses a device, and says how to mend what is wrong."""
