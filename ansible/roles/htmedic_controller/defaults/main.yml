---
htmedic_controller_act: false
htmedic_controller_policy: ""
htmedic_controller_settings: {}
htmedic_controller_tokens: []
htmedic_controller_memory_max: 4G
htmedic_controller_open_files: 65536
htmedic_controller_firewall: true
htmedic_controller_firewall_zones: []
htmedic_controller_secrets: {}
