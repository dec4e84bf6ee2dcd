# Without this file, ansible-galaxy warns of the collection whenever it looks at what is installed.
namespace: encamp
name: step
version: 1.0.0
readme: ""
authors: [Encamp]
