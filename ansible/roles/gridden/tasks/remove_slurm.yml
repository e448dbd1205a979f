- name: Delete Slurm's commands, as far as they are gridden's
  ansible.builtin.command:
    argv: [find, /usr/local/bin, -maxdepth, "1", -type, f, -name, "s*", -size, "-8",
           -exec, grep, -qF, from gridden_slurm.main import, "{}", ";", -print, -delete]
  register: gridden_slurm_deleted
  changed_when: gridden_slurm_deleted.stdout != ''
