- name: Serve a page
  hosts: server
  gather_facts: false
  tasks:
    - name: Write the page
      ansible.builtin.copy:
        content: "{{ greeting }}\n"
        dest: index.html
        mode: "0644"

    # `encamp down` ends this process with its machine.
    - name: Start a web server on a free port
      ansible.builtin.shell: |
        : >web.log
        nohup {{ ansible_python_interpreter | quote }} -u -m http.server --bind 127.0.0.1 0 >web.log 2>&1 </dev/null &
        tries=600
        until grep -o 'http://[0-9.]*:[0-9]*' web.log; do
          tries=$((tries - 1))
          if [ $tries = 0 ] || ! kill -0 $!; then cat web.log >&2; exit 1; fi
          sleep 0.1
        done
      register: started

    - name: Report its address
      ansible.builtin.set_fact:
        output__url: "{{ started.stdout }}"

- name: Fetch it
  hosts: client
  gather_facts: false
  tasks:
    - name: Download the server's page
      ansible.builtin.get_url:
        url: "{{ hostvars.server.output__url }}"
        dest: ./page.txt
        mode: "0644"
        use_proxy: false
