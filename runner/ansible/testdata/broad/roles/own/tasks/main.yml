# The module and the lookup have the names of built-in ones, and the filter and the action keep state.
- {ping: {}, register: pinged}
- debug: {msg: "{{ pinged.ping }} {{ lookup('env', 'HOME') }} {{ 0 | counted }} {{ 0 | counted }}"}
- debug: {msg: "{{ 0 | counted }}"}
- {tally: {}, register: first}
- {tally: {}, register: second}
- debug: {msg: "{{ first.calls }} {{ second.calls }}"}
