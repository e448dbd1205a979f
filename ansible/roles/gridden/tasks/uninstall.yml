- name: Take Slurm's commands off the path
  ansible.builtin.import_tasks: remove_slurm.yml

- name: Delete the program and its config
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: [/usr/local/bin/gridden, /opt/gridden, /etc/gridden]

- name: Purge
  when: gridden_purge | bool
  block:
    - name: Delete the state and the tasks' output
      ansible.builtin.file:
        path: /var/lib/gridden
        state: absent

    - name: Delete the service account
      ansible.builtin.user:
        name: gridden
        state: absent

    # They would keep a later cluster from issuing new ones. Another host may share these homes, so only
    # a purge that takes the master too deletes them.
    - name: Delete the users' credentials
      ansible.builtin.command:
        argv: [runuser, "--user={{ item }}", --, sh, -c, "cd && rm {{ gridden_user_credentials }} && rmdir .config/gridden"]
      loop: "{{ gridden_people }}"
      when: gridden_master_host in ansible_play_hosts_all
      register: gridden_deleted
      changed_when: gridden_deleted.rc == 0
      failed_when: false
