"""Statistics on arrays that the probes and the audit share."""
