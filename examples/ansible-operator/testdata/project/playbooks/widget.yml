# The role is not beside the playbook, and takes its collections from it.
- hosts: localhost
  collections: [kubernetes.core, operator_sdk.util]
  tasks:
    - import_role: {name: widget}
