---
- version: v1
  group: test.playloop.io
  kind: Widget
  playbook: playbooks/widget.yml
  finalizer:
    name: finalizer.test.playloop.io
    vars: {state: absent}
- version: v1
  group: ""
  kind: Secret
  role: secret
  manageStatus: False
