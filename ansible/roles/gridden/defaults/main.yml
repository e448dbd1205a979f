# docs/install.md explains these.
gridden_users: []
gridden_admins: []
gridden_address: "{{ hostvars[gridden_master_host].ansible_host | default(gridden_master_host) }}"
gridden_port: 7411
gridden_python: "{{ '/usr/bin/python3.11' if gridden_python_is_old else ansible_facts.python.executable }}"
gridden_build_python: "{{ ansible_playbook_python }}"
gridden_slurm_commands: false
gridden_slurm_names: {}
gridden_purge: false
