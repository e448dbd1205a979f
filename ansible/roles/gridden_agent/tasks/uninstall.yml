# The runner goes first, so that the agent can still tell the master what became of the tasks.
- name: Remove the runner and the agent
  ansible.builtin.include_role:
    name: gridden
    tasks_from: remove_unit
  loop: [gridden-runner, gridden-agent]
  loop_control:
    loop_var: gridden_unit

- name: Delete the agent's files
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop:
    - /etc/gridden/agent.toml
    - "{{ gridden_agent_credentials }}"
    - /etc/needrestart/conf.d/gridden.conf
    - /etc/systemd/logind.conf.d/gridden.conf

- name: Delete its routes
  ansible.builtin.file:
    path: /etc/nginx/conf.d/gridden.conf
    state: absent
  register: gridden_agent_routes

- name: Make nginx forget them # noqa: no-handler command-instead-of-module
  ansible.builtin.command: systemctl try-reload-or-restart nginx
  when: gridden_agent_routes is changed
  changed_when: true
