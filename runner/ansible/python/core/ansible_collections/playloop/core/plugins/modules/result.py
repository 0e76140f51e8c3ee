"""Only the manual page, for ansible-doc. The action of the same name does the work."""

DOCUMENTATION = """
module: result
short_description: Tell the operator how this run has gone
description:
  - Adds to the result of the run, which the operator shows on the object once the run has ended.
  - It makes no API call. A later call adds conditions and keys, and replaces the other fields that it gives.
  - Only O(error) stops the play. To skip the rest after O(pending), use C(when) or the meta task C(end_play).
author: The Playloop authors
options:
  status:
    description: A merge patch on the object's status. A null removes a key.
    type: dict
  conditions:
    description: The role's own conditions, each with C(type) and C(status), and perhaps C(reason) and C(message).
    type: list
    elements: dict
  remove_conditions:
    description: Types of the role's own conditions that no longer apply.
    type: list
    elements: str
  outputs:
    description: Variables for the next step of a sequence.
    type: dict
  pending:
    description: The run is neither done nor failed, and is repeated. In a cleanup, the finalizer stays.
    type: bool
  message:
    description: Shown on the object. With O(pending), it says what the run waits for.
    type: str
  reason:
    description: The reason of the Ready condition, as one word such as C(WaitingForDatabase).
    type: str
  requeue_after:
    description: Asks for another run after a duration such as C(30s) or C(1h30m).
    type: str
  incomplete:
    description: Says why the run has not done all its work, so that pruning spares what it left out.
    type: str
  error:
    description: Fails the task and the run with exactly this message. No rescue takes that back.
    type: str
  terminal:
    description: With O(error), there is no retry until the object is edited.
    type: bool
"""

EXAMPLES = """
- name: Wait for the database, and hold no worker
  playloop.core.result:
    pending: true
    reason: WaitingForDatabase
    message: The database has no ready replica
  when: not database_is_ready

- name: Refuse a spec that can never work
  playloop.core.result:
    error: replicas must be odd
    terminal: true
  when: replicas is even
"""
