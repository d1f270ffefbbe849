---
argument_specs:
  install:
    short_description: Survey each host, and install a release beside the one that runs
    options:
      htmedic_source:
        type: path
        description: The checkout to build, on the control machine. By default, the one that holds the playbooks.
      htmedic_cache:
        type: path
        default: ~/.cache/htmedic-ansible
        description: Where the control machine keeps wheels.
      htmedic_build_python:
        type: path
        description: A Python with pip on the control machine. By default, the one that runs Ansible.
      htmedic_python:
        type: str
        default: ""
        description: Python 3.11 or later on the host. If empty, one is looked for in /usr/bin.
      htmedic_python_package:
        type: str
        default: python3.11
        description: The system package to install where none is found.
      htmedic_port:
        type: int
        default: 9631
        description: The controller's TCP port for agents. Set it for all hosts.
      htmedic_read_only:
        type: bool
        default: false
        description: Give the controller only READ access, so that it can change no job. Set it for all hosts.
      htmedic_anonymous_reads:
        type: bool
        description: >-
          Let the controller read without authentication or encryption from daemons that allow it. By default it does so
          only if it has no token for the collector, which it has on the central manager or from htmedic_controller_tokens.
      htmedic_self_service:
        type: bool
        default: false
        description: Serve the API over TLS, and give the access points' users the command. Set it for all hosts.
      htmedic_report_timeout:
        type: int
        default: 90
        description: Seconds to wait for a node to report. It must be longer than the agents' interval.
  uninstall:
    short_description: Take htmedic off each host
    options:
      htmedic_purge:
        type: bool
        default: false
        description: Also delete the controller's state, history, key and backups.
