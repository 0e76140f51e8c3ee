"""The parts of callbacks/playloop_events.py. Ansible would load any file beside that one as a plugin."""
