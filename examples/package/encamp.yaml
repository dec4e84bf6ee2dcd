# A package that keeps a folder of notes on each machine. `./run` takes it through its whole life.
name: notes
vars: {title: Monday}

machines:
  desk: {provider: local, count: 1}

configure:
  - {package: ./notes, hosts: desk, vars: {title: "${vars.title}"}}

outputs:
  folder: "${configure.notes.outputs.folder}"
