#!/bin/sh
# Stands in for sudo: runs the command that follows sudo's flags.
while [ "$1" != /bin/sh ]; do shift; done
exec "$@"
