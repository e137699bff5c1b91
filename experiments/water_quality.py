"""The paper's second example: total dissolved solids in 31 water samples.

The rows, from the Pakistan Council of Research in Water Resources (2014-2015), are not public.
Give your own file, with the columns TDS, HCO3, SO4, Na and EC:

python experiments/water_quality.py FILE
"""

import argparse
import math

from jaxridge import paper_example
from jaxridge.files.tables import read_table

RESPONSE, PREDICTORS = "TDS", ["HCO3", "SO4", "NA", "EC"]
PAPER_ROWS, PAPER_CONDITION_NUMBER = 31, 157.257
# The paper divides eigenvalues rounded to four places, which here can cost a quarter of a percent.
TOLERANCE = 0.005

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file")
try:
    samples = read_table(parser.parse_args().file).rename(columns=str.upper)
    if missing := [name for name in (RESPONSE, *PREDICTORS) if name not in samples]:
        raise ValueError(f"the file has no column {', '.join(missing)}")
    example = paper_example(samples[PREDICTORS], samples[RESPONSE])
except (ValueError, OSError, ImportError) as error:
    raise SystemExit(f"error: {error}") from None

print(example.correlations.round(4), end="\n\n")
print(example.estimates.to_string(float_format="{:.7f}".format), end="\n\n")
close = math.isclose(example.condition_number, PAPER_CONDITION_NUMBER, rel_tol=TOLERANCE)
print(
    f"This file has {len(samples)} rows and the condition number {example.condition_number:.3f}; "
    f"the paper has {PAPER_ROWS} and {PAPER_CONDITION_NUMBER}."
)
print("It matches the paper." if close and len(samples) == PAPER_ROWS else "It does not match.")
