"""From the estimates of each replication to figures with Monte Carlo errors."""
