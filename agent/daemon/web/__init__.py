"""The read-only page to aim a camera by, with /metrics and /healthz."""
