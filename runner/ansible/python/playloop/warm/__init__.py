"""The warm engine: a parent that has imported Ansible once, and forks one child for each run.

server       takes runs from the operator, forks, and ends what they leave behind
headstart    answers the probe in what then becomes the first parent
warmup       loads what runs will need, installs the patches, and plays the quick test play
trials       the thorough self-check, which also finds a patch that does not fit
testplay     plays one of plays/ apart from the user's settings
child        undoes in a run what was read or cached before the fork
plugins      keeps the parent's plugins from hiding a project's
patches      the table of all that only makes runs faster or smaller; the modules below are its parts
patching     what patches share
adapter      picks classic or modern: the private hooks that differ before and since ansible-core 2.19

tasks        runs a task without a worker process, until it meets a plugin that is not vouched for
results      hands such a task's result to the strategy
vouched      the plugins that leave nothing behind
modules      chooses whether a module needs a new interpreter
environment  the variables that need one
sources      reads a module and its module_utils, and finds the code that needs one
launch       runs a module in place or in a fork
k8s          parses a kubeconfig once, and keeps the Kubernetes client's state from crossing a boundary
typed_apis   imports that client's typed APIs on use

data         reads the object's variables in little memory
searches     finds each plugin once in a run
templates    compiles each Jinja text once
shelf        keeps compiled templates and modules from run to run
keywords     reads and copies the keywords of tasks faster
copies       spares a run deep copies of strings, and of all variables
stack        finds the caller of a deprecated function faster
garbage      collects seldom while a run is small
"""
