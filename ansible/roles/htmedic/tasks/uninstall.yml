---
- name: Take away HTCondor's drop-in and htmedic's signing key
  htmedic_condor:
    daemons: []

- name: Close the ports that were opened in firewalld
  htmedic_firewall:
    addresses: []

- name: Take away the certificates that were made
  htmedic_certificate:
    keep_only: []
  when: "'htmedic_controller' in group_names"

- name: Take away researchers' command
  htmedic_client:

- name: Take away the services, releases and accounts
  htmedic_remove:
    parts: [agent, controller]
    purge: "{{ htmedic_purge }}"
