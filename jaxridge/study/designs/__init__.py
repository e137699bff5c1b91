"""What is simulated: factors and their levels, cells, and the data of each replication."""
