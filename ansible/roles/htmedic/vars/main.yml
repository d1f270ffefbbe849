---
htmedic_pip_version: 26.3.1
htmedic_agent_requirements: [htcondor, msgpack, psutil, pyzmq, structlog, webencodings]

htmedic_controller_host: "{{ groups.htmedic_controller[0] }}"
htmedic_agent_groups: [htmedic_access_points, htmedic_execute_nodes]
htmedic_agent_hosts: "{{ htmedic_agent_groups | select('in', groups) | map('extract', groups) | flatten | unique }}"
htmedic_parts: >-
  {{ (['controller'] if 'htmedic_controller' in group_names else [])
     + (['agent'] if htmedic_agent_groups | select('in', group_names) | list else []) }}
htmedic_client_hosts: "{{ groups.htmedic_access_points | default([]) if htmedic_self_service | bool else [] }}"

# What is being done: upgrade.yml and rotate-keys.yml set htmedic_operation.
htmedic_upgrading: "{{ htmedic_operation | default('deploy') == 'upgrade' }}"
htmedic_rotating: "{{ htmedic_operation | default('deploy') == 'rotate' }}"
