"""Gives undeclared keys of the spec their rank, from before the playbook is read.

It is a vars plugin only because Ansible imports those with the inventory. It loads callbacks after the playbook,
when the names of imported files and roles have been worked out. No vars plugin could give that rank itself.
"""

from __future__ import annotations

import os
import sys

from ansible.plugins.vars import BaseVarsPlugin

# A stock ansible-playbook does not have our package on its path, and a project's plugins must not find our folders.
sys.path.insert(0, os.path.dirname(os.path.dirname(__file__)))
try:
    from playloop.ranks import rank_undeclared_keys
finally:
    del sys.path[0]

rank_undeclared_keys()


class VarsModule(BaseVarsPlugin):
    REQUIRES_ENABLED = True  # and it never is, so Ansible does not call it
    is_stateless = True
