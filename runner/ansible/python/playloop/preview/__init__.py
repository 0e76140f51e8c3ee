"""What a preview changes in Ansible. Both engines load it through the callback, and a real run never does.

A preview starts with --check, so that whatever is not known here stays in check mode.

hooks      puts the others around each task, and lets the play go on past what could not be previewed
reach      tells what a task can touch
actions    runs a task's action as its reach allows
modes      notices a template that asks whether this is a preview
omissions  tells the operator what was left out
"""
