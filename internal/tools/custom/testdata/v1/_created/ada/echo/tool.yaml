version: 1
name: echo
description: "Returns its arguments, and never ${HOME}."
parameters:
  type: object
run:
  - bash
  - main.sh
workspace: read
policy:
  network:
    - example.com
