"""What Encamp tells its plug-ins about this run.

The plug-ins run in Ansible's own process, which may be another Python with no Encamp in it. So they import nothing
but Ansible and the standard library, and keep to Python 3.10.
"""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

ORDERS: dict[str, Any] = json.loads(Path(os.environ["ENCAMP_ANSIBLE_ORDERS"]).read_bytes())
