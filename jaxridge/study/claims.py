"""The public name of the verdicts on the paper's claims."""

from jaxridge.study.paper.claims import judge

__all__ = ["judge"]
