# Installs or upgrades a cluster: ansible-playbook -i INVENTORY ansible/site.yml

- name: Install the release beside the one that runs
  hosts: ~gridden_(master|agents|login)$
  become: true
  gather_subset: [min, network]
  tasks:
    - name: Install the accounts and the program
      ansible.builtin.import_role:
        name: gridden
        tasks_from: install

- name: Run the master
  hosts: gridden_master
  become: true
  gather_facts: false
  roles: [gridden_master]

- name: Run the agents, host by host
  hosts: gridden_master:gridden_agents
  become: true
  gather_facts: false
  serial: "{{ gridden_serial | default(1) }}"
  roles: [gridden_agent]

- name: Give the users their keys
  hosts: "{{ 'gridden_login' if groups.gridden_login | default([]) else 'gridden_master' }}"
  become: true
  gather_facts: false
  tasks:
    - name: Issue the keys that are missing
      ansible.builtin.import_role:
        name: gridden
        tasks_from: users

- name: Run a job on every machine
  hosts: gridden_master:gridden_agents
  become: true
  gather_facts: false
  tasks:
    - name: Wait for the machine's new runner
      ansible.builtin.import_role:
        name: gridden_agent
        tasks_from: await_runner

    - name: Try the machine
      ansible.builtin.import_role:
        name: gridden_agent
        tasks_from: try
