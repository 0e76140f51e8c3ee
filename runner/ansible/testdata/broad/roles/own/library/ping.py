#!/usr/bin/python
from ansible.module_utils.basic import AnsibleModule

module = AnsibleModule({})
module.warn("a warning of its own")
module.exit_json(ping="own")
