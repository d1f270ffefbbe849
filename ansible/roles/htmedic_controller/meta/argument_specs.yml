---
argument_specs:
  main:
    short_description: Run htmedic's controller under systemd
    options:
      htmedic_controller_act:
        type: bool
        default: false
        description: Turn on the rules that release held jobs. Until then htmedic only advises.
      htmedic_controller_policy:
        type: str
        default: ""
        description: A policy file on the control machine. It is checked before it is installed.
      htmedic_controller_settings:
        type: dict
        default: {}
        description: More keys for controller.toml, such as history_quota or console_url.
      htmedic_controller_tokens:
        type: list
        elements: str
        default: []
        description: Tokens from the site, such as for a collector that asks who reads. Keep them in a vault.
      htmedic_controller_secrets:
        type: dict
        default: {}
        description: Files for /etc/htmedic/secrets, by name, such as a mail server's password. Keep them in a vault.
      htmedic_controller_memory_max:
        type: str
        default: 4G
        description: The unit's MemoryMax.
      htmedic_controller_open_files:
        type: int
        default: 65536
        description: The unit's LimitNOFILE. Each agent takes one descriptor.
      htmedic_controller_firewall:
        type: bool
        default: true
        description: Where firewalld runs, open the ports that the controller serves to other hosts. If false, it is left alone.
      htmedic_controller_firewall_zones:
        type: list
        elements: str
        default: []
        description: The zones to open them in. If empty, firewalld's default zone.
