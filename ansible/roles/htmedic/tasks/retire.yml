---
- name: Check the inventory
  ansible.builtin.import_tasks: check_inventory.yml

- name: Check that the nodes to retire are named
  ansible.builtin.assert:
    that: ansible_limit is defined and htmedic_controller_host not in ansible_play_hosts_all
    fail_msg: Name the nodes to retire with --limit, and not the controller's host. Nothing was changed.
    quiet: true
  run_once: true

# First, and without the node, which may be dead or in the wrong hands.
- name: Revoke the keys
  htmedic_enrol:
    retire: "{{ ansible_play_hosts_all }}"
  delegate_to: "{{ htmedic_controller_host }}"
  run_once: true
  any_errors_fatal: true
  register: htmedic_revoked

- name: Warn of a node that had no key
  ansible.builtin.debug:
    msg: >-
      WARNING: keys were revoked only for {{ htmedic_revoked.revoked }}. Unless the others were retired before, find them
      with `htmedic keys list` on the controller, and run `htmedic keys revoke`.
  when: htmedic_revoked.revoked | length < ansible_play_hosts_all | length
  run_once: true

- name: Take away HTCondor's drop-in and htmedic's signing key
  htmedic_condor:
    daemons: []
  register: htmedic_withdrawn
  ignore_unreachable: true

- name: Take away researchers' command
  htmedic_client:
  when: htmedic_withdrawn is reachable

- name: Take away the agent
  htmedic_remove:
    parts: [agent, controller]  # an access point has the controller's account
  when: htmedic_withdrawn is reachable

- name: Tell of a node that is unreachable
  ansible.builtin.debug:
    msg: Its key is revoked, but its files are still there. Run this again if it comes back.
  when: htmedic_withdrawn is unreachable
