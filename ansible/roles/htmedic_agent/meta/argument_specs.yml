---
argument_specs:
  main:
    short_description: Enrol htmedic's agent and run it under systemd
    options:
      htmedic_agent_controller:
        type: str
        description: The controller's name or address as this node reaches it. By default, the one that Ansible uses.
      htmedic_agent_settings:
        type: dict
        default: {}
        description: More keys for agent.toml, such as interval or command_lines.
      htmedic_agent_schedds:
        type: list
        elements: str
        default: []
        description: Further schedds of this access point whose names end in another host's name. Set it in the inventory.
      htmedic_agent_memory_max:
        type: str
        default: 512M
        description: The unit's MemoryMax.
      htmedic_agent_open_files:
        type: int
        default: 16384
        description: The unit's LimitNOFILE.
