"""A FLARE filter that a test's job carries, to cause faults in real processes."""

import os
import resource
import signal
import sys
import time
import uuid
from collections import Counter
from pathlib import Path

import numpy as np
from nvflare.apis.dxo import from_shareable
from nvflare.apis.filter import Filter
from nvflare.apis.fl_constant import FLContextKey
from nvflare.fuel.utils import fobs


class Faults(Filter):
    """`plan` maps "WHO TASK N", for the Nth such task at a site or the server, to a fault.

    With a folder under "tap", it also keeps every message from a site, and beside that folder
    the names of the modules that are loaded.
    """

    def __init__(self, plan: dict):
        super().__init__()
        self.plan, self.seen = plan, Counter()

    def process(self, shareable, fl_ctx):
        who, task = fl_ctx.get_identity_name(), fl_ctx.get_prop(FLContextKey.TASK_NAME)
        at_site = fl_ctx.get_prop(FLContextKey.TASK_RESULT) is not None
        self.seen[task] += 1
        if "tap" in self.plan and at_site:
            name = f"{who} {task} {uuid.uuid4().hex}"
            Path(self.plan["tap"], name).write_bytes(fobs.dumps(shareable))
            Path(self.plan["tap"]).with_name(f"{who} modules").write_text(" ".join(sys.modules))
        fault = self.plan.get(f"{who if at_site else 'server'} {task} {self.seen[task]}")
        dxo = from_shareable(shareable)
        if fault == "nan":
            dxo.data["conv1.bias"] = np.full_like(dxo.data["conv1.bias"], np.nan)
        elif fault == "shape":
            dxo.data["conv1.bias"] = dxo.data["conv1.bias"][1:]
        elif fault == "count":
            dxo.meta["augfedcbt"]["statistics"] = {"subjects": 10**9}
        elif fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        elif fault == "full":
            # Writes then fail part-way, as on a full disk.
            resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500))
        elif fault:
            time.sleep(fault)
        return dxo.update_shareable(shareable)
