---
# Two controllers would each count attempts and apply rate limits on their own.
- name: Check that the inventory has one controller  # noqa: run-once[task]
  ansible.builtin.assert:
    that: groups.htmedic_controller | default([]) | length == 1
    fail_msg: >-
      The group htmedic_controller must hold exactly one host, and it holds
      {{ groups.htmedic_controller | default([]) | join(', ') or 'none' }}. Nothing was changed.
    quiet: true
  run_once: true
