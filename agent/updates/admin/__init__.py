"""What an admin key may change on a device: settings, trusted keys and the release."""
