- name: Check the inventory
  ansible.builtin.assert:
    that: "item.holds"
    fail_msg: "{{ item.message }}"
    quiet: true
  loop:
    - holds: "{{ groups.gridden_master | default([]) | length == 1 }}"
      message: The group gridden_master must hold one host.
    - holds: "{{ gridden_users is not string and gridden_admins is not string }}"
      message: gridden_users and gridden_admins are lists.
  loop_control:
    label: "{{ item.message }}"

# Keys of users and of machines have one set of names, and the master's own has the name gridden.
- name: Check the users' names
  ansible.builtin.assert:
    that:
      - gridden_people | unique | length == gridden_people | length
      - gridden_people | intersect(groups.all + ['gridden', 'root']) == []
    fail_msg: >-
      Name each user once, in gridden_users or gridden_admins. None may have the name of a host, nor be
      root or gridden, whose tasks could read the master's keys.
    quiet: true

- name: Install Python 3.11 where the host's own is older
  ansible.builtin.package:
    name: python3.11
  when: gridden_python == '/usr/bin/python3.11' and gridden_python_is_old

# On every host, since the play's closing job runs as this account.
- name: Create the service account
  ansible.builtin.user:
    name: gridden
    system: true
    home: /var/lib/gridden
    create_home: false
    shell: /usr/sbin/nologin
  register: gridden_account

- name: Create the users that the host does not know
  ansible.builtin.user:
    name: "{{ item }}"
  loop: "{{ gridden_people }}"
  register: gridden_accounts

- name: Check that no user is another name for root or the service account
  ansible.builtin.assert:
    that: gridden_accounts.results | selectattr('uid', 'in', [0, gridden_account.uid]) | list == []
    fail_msg: A user has the id of root or of gridden, and so could read the master's keys.
    quiet: true

- name: Create the folders
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    mode: "0755"
  loop: [/etc/gridden, /opt/gridden]

- name: Install the release
  ansible.builtin.import_tasks: release.yml

- name: Set up Slurm's commands
  ansible.builtin.import_tasks: slurm.yml
