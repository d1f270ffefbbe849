---
htmedic_agent_controller: "{{ hostvars[htmedic_controller_host].ansible_host | default(htmedic_controller_host) }}"
htmedic_agent_settings: {}
htmedic_agent_schedds: []
htmedic_agent_memory_max: 512M
htmedic_agent_open_files: 16384
