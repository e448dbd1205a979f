- name: Look for the machine's key
  ansible.builtin.stat:
    path: "{{ gridden_agent_credentials }}"
    get_checksum: false
  register: gridden_agent_key

- name: Issue one
  when: not gridden_agent_key.stat.exists
  block:
    - name: Revoke the key of an earlier install
      ansible.builtin.import_tasks: revoke.yml

    - name: Issue the key
      ansible.builtin.import_role:
        name: gridden
        tasks_from: key
      vars:
        gridden_key:
          name: "{{ inventory_hostname }}"
          role: agent
          owner: root
          file: "{{ gridden_agent_credentials }}"

- name: Set up nginx
  ansible.builtin.import_tasks: nginx.yml
  when: "'ingress' in gridden_agent_roles"

- name: Keep needrestart from restarting the runner after a library's upgrade
  ansible.builtin.copy:
    src: gridden.conf
    dest: /etc/needrestart/conf.d/
    mode: "0644"
    directory_mode: "0755"
  when: ansible_facts.os_family == 'Debian'

- name: Keep logind from deleting the shared memory of tasks when their owner logs out
  ansible.builtin.copy:
    src: logind/gridden.conf
    dest: /etc/systemd/logind.conf.d/
    mode: "0644"
    directory_mode: "0755"
  register: gridden_agent_logind

# Before systemd 254 it cannot reload. Its sessions outlive a restart.
- name: Make logind read that # noqa: no-handler command-instead-of-module
  ansible.builtin.command: systemctl try-reload-or-restart systemd-logind
  when: gridden_agent_logind is changed
  changed_when: true

# The runner is never restarted: an old one ends when it is idle, and systemd starts the new one.
- name: Write the unit of the runner
  ansible.builtin.template:
    src: gridden-runner.service.j2
    dest: /etc/systemd/system/gridden-runner.service
    mode: "0644"

- name: Run the agent
  ansible.builtin.import_role:
    name: gridden
    tasks_from: daemon
  vars:
    gridden_daemon: agent
    gridden_options: "{{ gridden_agent_config | combine(gridden_agent_options) }}"

- name: Start the runner, if somebody has stopped it
  ansible.builtin.systemd_service:
    name: gridden-runner
    state: started

- name: Go on to the next host only when this one is back
  block:
    - name: Wait until the master hears the agent
      ansible.builtin.command: "{{ gridden_as_admin }} machines --json"
      delegate_to: "{{ gridden_master_host }}"
      register: gridden_agent_listing
      changed_when: false
      until: gridden_agent_listed | rejectattr('state', 'eq', 'unreachable') | length > 0
      retries: 20
      delay: 1
  rescue:
    - name: Say why it does not
      ansible.builtin.import_role:
        name: gridden
        tasks_from: fail_with_log
      vars:
        gridden_daemon: agent
