"""What each exporting tool records about its models, and how it feeds them."""
