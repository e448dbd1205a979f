# A machine whose runner speaks an earlier protocol drains by itself. Its new runner starts after the last task.

- name: Wait until the tasks of an earlier release's runner have ended
  ansible.builtin.command: "{{ gridden_as_admin }} machines --json"
  delegate_to: "{{ gridden_master_host }}"
  register: gridden_agent_listing
  changed_when: false
  until: >-
    gridden_agent_listing.rc == 0
    and (not gridden_agent_listed[0].upgrading or 0 < gridden_agent_listed[0].services == gridden_agent_listed[0].tasks)
  retries: "{{ gridden_agent_drain_minutes | int * 12 }}"
  delay: 5

- name: Say where services keep that runner
  ansible.builtin.debug:
    msg: >-
      {{ inventory_hostname }} takes no new work while services run under its old runner. When they may be
      interrupted, run `systemctl restart gridden-runner` there, and they start again.
  when: gridden_agent_listed[0].upgrading
