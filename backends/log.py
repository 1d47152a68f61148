"""The one logger of nyx-orch. It is one, so that a single filter masks each line for every handler."""

import logging

log = logging.getLogger("nyx_orch")
