# Format version 3: what is stored of revisions, with maxUnready and with runOnce. Every later release must take these over.
# UID is the object's own. A request is the first 12 hexadecimal digits of the SHA-256 of the value of playloop.io/run.
#
# With maxUnready: an object that works. The other states are trying, untried and broken.
apiVersion: test.playloop.io/v1
kind: Widget
metadata:
  name: NAME
  annotations:
    playloop.io/run: now
    playloop.io/rollout: '{"uid":"UID","revision":"v1.0","state":"ready","generation":1,"request":"ed5eb9a37e2d"}'
status:
  conditions:
    - {type: Revision, status: "True", reason: "Ran:v1_0", message: v1.0, observedGeneration: 1, lastTransitionTime: TIME}
---
# With maxUnready: an object that the next revision has reached, and has broken.
apiVersion: test.playloop.io/v1
kind: Widget
metadata:
  name: NAME
  annotations:
    playloop.io/rollout: '{"uid":"UID","revision":"v2.0","state":"trying","generation":1}'
spec: {fails: true}
---
# With runOnce: an object that has succeeded. Before its verdict, the state is started or waiting.
apiVersion: test.playloop.io/v1
kind: Widget
metadata:
  name: NAME
  annotations:
    playloop.io/run: now
    playloop.io/once: '{"namespace":"SPACE","name":"NAME","uid":"UID","generation":1,"request":"ed5eb9a37e2d","revision":"v1.0","state":"succeeded","reason":"Succeeded","message":"The last run succeeded"}'
---
# With runOnce: an object that has failed for good.
apiVersion: test.playloop.io/v1
kind: Widget
metadata:
  name: NAME
  annotations:
    playloop.io/once: '{"namespace":"SPACE","name":"NAME","uid":"UID","generation":1,"revision":"v1.0","state":"failed","reason":"Failed","message":"no space left"}'
