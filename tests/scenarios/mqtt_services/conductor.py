"""Tells the publishers to stop once each subscriber on h2 has come back and had a message."""

import os
import re
import time
from pathlib import Path

folder = Path(os.environ["BROKERLAB_RUN_DIR"])
for log in folder.glob("logs/command-h2*.log"):
    while "\nreceived " not in "".join(re.split("(?im)^subscribed", log.read_text())[2:]):
        time.sleep(0.05)
(folder / "enough").touch()
