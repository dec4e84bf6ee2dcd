- name: Serve a page
  hosts: server
  gather_facts: false
  tasks:
    - name: Write the page
      ansible.builtin.copy:
        content: "Hello from {{ inventory_hostname }}\n"
        dest: /srv/index.html
        mode: "0644"

- name: Fetch it through the Service
  hosts: client
  gather_facts: false
  tasks:
    - name: Download the page
      ansible.builtin.get_url:
        url: "{{ url }}"
        dest: /root/page.txt
        mode: "0644"
        use_proxy: false
      register: fetched
      until: fetched is succeeded
      retries: 30
      delay: 1
