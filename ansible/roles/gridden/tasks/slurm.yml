- name: Say what the names in Slurm's scripts mean here
  ansible.builtin.template:
    src: config.toml.j2
    dest: /etc/gridden/slurm.toml
    mode: "0644"
  vars:
    gridden_options: "{{ gridden_slurm_names }}"

- name: Put Slurm's commands on the path
  ansible.builtin.command:
    argv: [/usr/local/bin/gridden, slurm, install, /usr/local/bin]
  when: gridden_slurm_commands | bool
  register: gridden_slurm_installed
  changed_when: gridden_slurm_installed.stdout is match('installed')

- name: Take them off it
  ansible.builtin.import_tasks: remove_slurm.yml
  when: not gridden_slurm_commands | bool
