"""The helpers that run beside Ansible."""
