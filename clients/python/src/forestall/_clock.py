"""The clock that claims run on, in seconds.

One that stood still during a suspend would let a machine wake with a claim that ended hours ago.
"""

import sys
import time
from collections.abc import Callable
from functools import partial

now: Callable[[], float]
if sys.platform == "linux":
    now = partial(time.clock_gettime, time.CLOCK_BOOTTIME)
elif sys.platform == "darwin":
    now = partial(time.clock_gettime, time.CLOCK_MONOTONIC)
else:
    now = time.monotonic
