---
- name: Install the package {{ htmedic_python_package }}
  ansible.builtin.package:
    name: "{{ htmedic_python_package }}"
    state: present

- name: Leave the rest unchecked, as it needs that Python
  ansible.builtin.meta: end_host
  when: ansible_check_mode

- name: Survey the host again
  htmedic_facts:

- name: Check that it has a Python for htmedic now
  ansible.builtin.assert:
    that: ansible_facts.htmedic_host.python is not none
    fail_msg: No Python 3.11 or later was found in /usr/bin. Set htmedic_python_package or htmedic_python.
    quiet: true
