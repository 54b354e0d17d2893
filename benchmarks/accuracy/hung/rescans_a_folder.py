"""Each turn looks at many files and touches one, always the same."""

import os
import time

import marks

CASE = {"causes": ["no-progress"], "mentions": "results"}

os.mkdir("results")
for i in range(60):
    open(f"results/{i}", "w").close()
marks.culprit()
while not any(os.path.getsize(f"results/{name}") for name in os.listdir("results")):
    os.utime(".")
    time.sleep(0.5)
