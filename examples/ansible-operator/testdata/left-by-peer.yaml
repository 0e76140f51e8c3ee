# Objects as ansible-operator leaves them. UID stands for the owner's.
apiVersion: test.playloop.io/v1
kind: Widget
metadata:
  name: NAME
  annotations: {ansible.sdk.operatorframework.io/reconcile-period: 1h}
  finalizers: [finalizer.test.playloop.io]
spec: {greetingText: hello}
status:
  own: kept
  conditions:
    - {type: Failure, status: "False", reason: "", message: "", lastTransitionTime: "2019-09-20T17:00:40Z"}
    - type: Running
      status: "True"
      reason: Successful
      message: Awaiting next reconciliation
      lastTransitionTime: "2019-09-20T17:00:30Z"
      ansibleResult: {ok: 1, changed: 0, skipped: 0, failures: 0, completion: "2019-09-20T17:00:40.201574"}
    - {type: Successful, status: "True", reason: Successful, message: Last reconciliation succeeded, lastTransitionTime: "2019-09-20T17:00:40Z"}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: NAME
  ownerReferences:
    - {apiVersion: test.playloop.io/v1, kind: Widget, name: NAME, uid: UID}
data: {greeting: HELLO}
