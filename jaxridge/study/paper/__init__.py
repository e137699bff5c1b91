"""The reproduction of Yasin et al. (2021): the run, its variants and the report."""
