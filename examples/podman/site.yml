- name: Serve a page
  hosts: server
  gather_facts: false
  tasks:
    - name: Write the page
      ansible.builtin.copy:
        content: "Hello from {{ inventory_hostname }}\n"
        dest: /srv/pages/index.html
        mode: "0644"

    - name: Start a web server
      ansible.builtin.shell: systemctl is-active web || systemd-run --unit web python3 -m http.server -d /srv/pages 8000

- name: Fetch it by name
  hosts: client
  gather_facts: false
  tasks:
    - name: Download the page
      ansible.builtin.get_url:
        url: http://server.example.test:8000/
        dest: /root/page.txt
        mode: "0644"
        use_proxy: false
      register: fetched
      until: fetched is succeeded
      retries: 30
      delay: 1
