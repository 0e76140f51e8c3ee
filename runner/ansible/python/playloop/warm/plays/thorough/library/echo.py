"""Tells what a module gets to see, or ends in the way that it is asked to."""

import os

from ansible.module_utils.basic import AnsibleModule

module = AnsibleModule({"value": {"type": "raw"}, "secret": {"no_log": True}, "end": {}}, supports_check_mode=True)
if module.params["end"] == "crash":
    raise ValueError("crashed")
if module.params["end"] == "fail":
    module.fail_json(msg=f"failed with {module.params['secret']}")
module.warn("warned")
module.exit_json(changed=True, value=module.params["value"], word=os.environ.get("WORD"), check=module.check_mode)
