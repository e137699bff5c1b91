"""The reproduction of Yasin et al. (2021): its example, its claims and the report."""
