"""Carries out admin documents. Imported only on a device that has `updates.admin_keys`."""
