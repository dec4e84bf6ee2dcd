- name: Serve a page from the volume
  hosts: server
  gather_facts: false
  become: true
  tasks:
    - name: Write the page, and start a web server
      ansible.builtin.shell: |
        echo "Hello from $(hostname -f)" >/srv/index.html
        start-stop-daemon --start --oknodo --background --make-pidfile --pidfile /run/web.pid \
          --startas /usr/bin/python3 -- -m http.server -d /srv 8000

- name: Fetch it by name
  hosts: client
  gather_facts: false
  tasks:
    - name: Download the page
      ansible.builtin.command: >
        python3 -c "import urllib.request as web; web.urlretrieve('http://server.example.test:8000/', 'page.txt')"
      register: fetched
      until: fetched is succeeded
      retries: 30
      delay: 1
