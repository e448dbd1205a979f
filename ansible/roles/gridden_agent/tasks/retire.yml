- name: List the machines
  ansible.builtin.command: "{{ gridden_as_admin }} machines --json"
  delegate_to: "{{ gridden_master_host }}"
  register: gridden_agent_listing
  changed_when: false

- name: Note whether the master knows this one
  ansible.builtin.set_fact:
    gridden_agent_known: "{{ gridden_agent_listed | length > 0 }}"

- name: Drain the machine
  ansible.builtin.command: "{{ gridden_as_admin }} machine drain {{ inventory_hostname | quote }}"
  delegate_to: "{{ gridden_master_host }}"
  when: gridden_agent_known
  changed_when: true

- name: Wait until its tasks have ended
  ansible.builtin.command: "{{ gridden_as_admin }} machines --json"
  delegate_to: "{{ gridden_master_host }}"
  register: gridden_agent_listing
  changed_when: false
  until: gridden_agent_listing.rc == 0 and gridden_agent_listed | map(attribute='tasks') | sum == 0
  retries: "{{ gridden_agent_drain_minutes | int * 12 }}"
  delay: 5

# While its key is still valid, so that the master can copy its output.
- name: Remove the machine
  ansible.builtin.command: "{{ gridden_as_admin }} machine remove {{ inventory_hostname | quote }}"
  delegate_to: "{{ gridden_master_host }}"
  when: gridden_agent_known
  changed_when: true

- name: Revoke its key
  ansible.builtin.import_tasks: revoke.yml
