---
# Each host has HTCondor installed and configured already. A host may be in several groups.
htmedic_controller:
  hosts:
    medic.example.org:

htmedic_access_points:
  hosts:
    ap1.example.org:
    ap2.example.org:

htmedic_execute_nodes:
  hosts:
    node[001:200].example.org:

all:
  vars:
    # htmedic only advises until this is true.
    htmedic_controller_act: false
    # True lets anyone on an access point run `htmedic why`, and opens port 9632 on the controller.
    htmedic_self_service: false
    # htmedic_controller_policy: "{{ inventory_dir }}/policy.toml"
    # htmedic_agent_settings: {interval: 30s, command_lines: false}
