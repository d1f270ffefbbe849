---
htmedic_source: "{{ playbook_dir | dirname }}"
htmedic_cache: ~/.cache/htmedic-ansible
htmedic_build_python: "{{ ansible_playbook_python }}"
htmedic_python: ""
htmedic_python_package: python3.11
htmedic_port: 9631
htmedic_read_only: false
htmedic_anonymous_reads: >-
  {{ not (htmedic_controller_tokens | default([])
          or (ansible_facts.htmedic_host.collector | default(false) and htmedic_condor_manage | default(true) | bool)) }}
htmedic_report_timeout: 90
htmedic_purge: false
htmedic_self_service: false
