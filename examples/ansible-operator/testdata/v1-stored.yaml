# What the first release stores with --status=both, and what ansible-operator can go on from.
# Every later release must take these over, and TIME stands for any time.
apiVersion: test.playloop.io/v1
kind: Widget
metadata:
  name: NAME
  finalizers: [finalizer.test.playloop.io]
spec: {greetingText: hello}
status:
  observedGeneration: 1
  conditions:
    - type: Running
      status: "True"
      reason: Successful
      message: Awaiting next reconciliation
      observedGeneration: 1
      lastTransitionTime: TIME
      ansibleResult: {ok: 5, changed: 4, skipped: 0, failures: 0, completion: TIME}
    - {type: Ready, status: "True", reason: Succeeded, message: The last run succeeded, observedGeneration: 1, lastTransitionTime: TIME}
    - {type: Successful, status: "True", reason: Successful, message: Last reconciliation succeeded, observedGeneration: 1, lastTransitionTime: TIME}
    - {type: Failure, status: "False", reason: "", message: "", observedGeneration: 1, lastTransitionTime: TIME}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: NAME
  ownerReferences:
    - {apiVersion: test.playloop.io/v1, kind: Widget, name: NAME, uid: UID}
data: {greeting: HELLO}
