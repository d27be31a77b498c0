name: todo_list
description: Add an item to TODO.md in the workspace, and count the open ones.
parameters:
  type: object
  properties:
    item: {type: string, minLength: 1, description: what is to be done}
  required: [item]
  additionalProperties: false
run: [ruby, -EUTF-8, main.rb]
workspace: write
policy:
  timeout: 30s
