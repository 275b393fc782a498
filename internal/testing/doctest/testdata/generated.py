# /// script
# dependencies = ["pandas>=2"]
# ///
import pandas

print(pandas.stand_in)
